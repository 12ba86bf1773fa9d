// The graph of a network: pan, zoom, search, and choose a layer. views.py draws it.

const PARTS = `
  <div class="tools">
    <input type="search" placeholder="Find a name or operator" aria-label="Find a layer"
      title="Enter goes to the next layer that was found">
    <output></output>
  </div>
  <div class="tools">
    <button class="next">Next differing layer</button>
    <button class="out" title="Zoom out">&minus;</button>
    <button class="in" title="Zoom in">+</button>
  </div>
  <div class="middle">
    <div class="window" tabindex="0" aria-label="The graph. Arrow keys change the layer."></div>
    <div class="strip"></div>
  </div>
  <div class="key"></div>`;
const LEAST_ZOOM = 0.1, MOST_ZOOM = 2, ZOOM_STEP = 1.4, DRAG_PIXELS = 4;

function render({ model, el }) {
  el.classList.add("lowpcl-graph");
  el.innerHTML = PARTS;
  const part = (selector) => el.querySelector(selector);
  const view = part(".window"), search = part("input");
  view.innerHTML = model.get("svg");
  part(".key").innerHTML = model.get("key");
  const svg = part("svg");
  const boxes = [...svg.querySelectorAll("[data-layer]")];
  const nameOf = (box) => box.querySelector("title").textContent;

  // The strip has a mark for each layer, so that the whole network is always in sight.
  const marks = boxes.map((box, number) => {
    const mark = part(".strip").appendChild(document.createElement("div"));
    mark.style.background = box.querySelector("rect").getAttribute("fill");
    mark.title = nameOf(box);
    mark.onclick = () => choose(number);
    return mark;
  });

  function flag(name, holds) {
    boxes.forEach((box, number) => {
      box.classList.toggle(name, holds(number));
      marks[number].classList.toggle(name, holds(number));
    });
  }

  function choose(number) {
    model.set("value", number);
    model.save_changes();
    centre();
  }

  // The first of these layers after the chosen one, or else the first of all.
  function chooseNext(numbers) {
    if (numbers.length) choose(numbers.find((n) => n > model.get("value")) ?? numbers[0]);
  }

  function centre() {
    const box = boxes[model.get("value")].getBoundingClientRect();
    const frame = view.getBoundingClientRect();
    view.scrollBy(
      box.x + box.width / 2 - frame.x - view.clientWidth / 2,
      box.y + box.height / 2 - frame.y - view.clientHeight / 2,
    );
  }

  function showChosen() {
    const chosen = model.get("value"), linked = new Set();
    for (const arrow of svg.querySelectorAll("path")) {
      const ends = [Number(arrow.dataset.from), Number(arrow.dataset.to)];
      arrow.classList.toggle("linked", ends.includes(chosen));
      if (ends.includes(chosen)) ends.forEach((end) => linked.add(end));
    }
    flag("linked", (number) => linked.has(number));
    flag("chosen", (number) => number === chosen);
  }

  let zoom = 1;
  function zoomBy(factor, x = view.clientWidth / 2, y = view.clientHeight / 2) {
    const before = zoom, left = view.scrollLeft, top = view.scrollTop;
    zoom = Math.min(Math.max(zoom * factor, LEAST_ZOOM), MOST_ZOOM);
    svg.style.width = `${svg.viewBox.baseVal.width * zoom}px`;
    view.scrollTo(((left + x) * zoom) / before - x, ((top + y) * zoom) / before - y);
  }
  part(".in").onclick = () => zoomBy(ZOOM_STEP);
  part(".out").onclick = () => zoomBy(1 / ZOOM_STEP);
  view.onwheel = (event) => {
    if (!event.ctrlKey) return; // a pinch sets it too
    event.preventDefault();
    const frame = view.getBoundingClientRect();
    zoomBy(Math.exp(-event.deltaY / 300), event.x - frame.x, event.y - frame.y);
  };

  let dragged = 0;
  svg.onpointerdown = () => (dragged = 0);
  svg.onpointermove = (event) => {
    if (event.buttons !== 1) return;
    dragged += Math.hypot(event.movementX, event.movementY);
    view.scrollBy(-event.movementX, -event.movementY);
  };
  svg.onclick = (event) => {
    const box = event.target.closest("[data-layer]");
    if (box && dragged < DRAG_PIXELS) choose(Number(box.dataset.layer));
  };
  view.dataset.lmSuppressShortcuts = true; // JupyterLab would move to another cell
  view.onkeydown = (event) => {
    const number = model.get("value") + { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!(number in boxes)) return;
    event.preventDefault();
    choose(number);
  };

  const differing = [...boxes.keys()].filter((n) => boxes[n].dataset.differs === "True");
  part(".next").disabled = !differing.length;
  part(".next").onclick = () => chooseNext(differing);

  let found = [];
  search.oninput = () => {
    const text = search.value.trim().toLowerCase();
    const wanted = /^(layer )?\d+$/.test(text) ? `layer ${text.replace("layer ", "")},` : text;
    found = [...boxes.keys()].filter((n) => text && nameOf(boxes[n]).toLowerCase().includes(wanted));
    flag("found", (number) => found.includes(number));
    part("output").value = text && `${found.length} found`;
  };
  search.onkeydown = (event) => {
    if (event.key === "Enter") chooseNext(found);
  };

  model.on("change:value", () => {
    showChosen();
    centre();
  });
  zoomBy(1);
  showChosen();
  // Nothing has a size until it is on the page.
  const watcher = new ResizeObserver(centre);
  watcher.observe(view);
  return () => watcher.disconnect();
}

export default { render };
