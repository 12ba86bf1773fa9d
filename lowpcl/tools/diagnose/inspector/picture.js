// A picture that tells Python which of its pixels was clicked.

function render({ model, el }) {
  const image = el.appendChild(new Image());
  image.className = "lowpcl-maps";
  image.alt = "Maps of the chosen layer";

  function show() {
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(new Blob([model.get("value")], { type: "image/png" }));
  }

  image.onclick = (event) => {
    const scale = image.naturalWidth / image.clientWidth;
    model.send({ x: event.offsetX * scale, y: event.offsetY * scale });
  };
  model.on("change:value", show);
  show();
}

export default { render };
