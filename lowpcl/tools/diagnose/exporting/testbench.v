// An example testbench, written by `lowpcl export --testbench`. In this folder:
//
//     iverilog -g2012 -o testbench testbench.v && vvp testbench > board.log
//
// It computes each layer with weights from the exported input, prints the result as
// `lowpcl verify` reads it, and fails if a byte is wrong. Put your own design in the place of `mac`
// or `output_stage`.

// One product for each clock. The final sum is held to BITS bits.
module mac #(parameter BITS = 32, SATURATES = 0) (
    input clock, start,
    input signed [31:0] bias,
    input signed [8:0] x,  // less its zero point
    input signed [7:0] w,
    output signed [31:0] acc
);
  localparam signed [63:0] HALF = 64'sd1 <<< (BITS - 1);
  reg signed [63:0] sum;
  wire signed [63:0] wrapped = $signed(sum[BITS-1:0]);
  always @(posedge clock) sum <= (start ? bias : sum) + x * w;
  assign acc = !SATURATES ? wrapped : sum < -HALF ? -HALF : sum >= HALF ? HALF - 1 : sum;
endmodule

// acc * multiplier / 2^(31 + shift), plus the zero point. A positive shift goes right.
module output_stage #(parameter ZERO_POINT = 0, MIN = -128, MAX = 127, ROUNDS_ONCE = 0) (
    input signed [31:0] acc, multiplier, shift,
    output signed [7:0] y
);
  wire signed [31:0] right = shift > 0 ? shift : 0, shifted = acc <<< (right - shift);
  wire signed [63:0] once = (acc * multiplier + (64'sd1 <<< (30 + shift))) >>> (31 + shift);
  wire signed [63:0] high = (shifted * multiplier + (64'sd1 <<< 30)) >>> 31;  // ties up
  wire signed [63:0] half = (64'sd1 <<< right) >>> 1;  // and then ties away from 0
  wire signed [63:0] twice = high < 0 ? -((half - high) >>> right) : (high + half) >>> right;
  wire signed [63:0] result = (ROUNDS_ONCE ? once : twice) + ZERO_POINT;
  assign y = result < MIN ? MIN : result > MAX ? MAX : result;
endmodule

// A dense layer is a convolution of 1 x 1 images, and a depthwise one has a group a channel.
module layer #(
    parameter NUMBER = 0, BATCH = 1, HEIGHT = 1, WIDTH = 1, DEPTH = 1,
    OUT_HEIGHT = 1, OUT_WIDTH = 1, CHANNELS = 1, KERNEL_HEIGHT = 1, KERNEL_WIDTH = 1,
    STRIDE_Y = 1, STRIDE_X = 1, DILATION_Y = 1, DILATION_X = 1, TOP = 0, LEFT = 0,
    GROUPS = 1, CHANNEL_STEP = 1, TERM_STEP = 1,  // the steps through the weights
    INPUT_ZERO_POINT = 0, OUTPUT_ZERO_POINT = 0, MIN = -128, MAX = 127, ROUNDS_ONCE = 0,
    BITS = 32, SATURATES = 0, HAS_BIAS = 1
) ();
  localparam SHARE = DEPTH / GROUPS, TERMS = KERNEL_HEIGHT * KERNEL_WIDTH * SHARE;
  localparam RESULTS = BATCH * OUT_HEIGHT * OUT_WIDTH * CHANNELS;
  reg signed [7:0] inputs[0:BATCH*HEIGHT*WIDTH*DEPTH-1], weights[0:CHANNELS*TERMS-1];
  reg signed [7:0] expected[0:RESULTS-1], w;
  reg signed [31:0] biases[0:CHANNELS-1], multipliers[0:CHANNELS-1], shifts[0:CHANNELS-1];
  reg signed [8:0] x;
  reg clock = 0;
  integer i, k, channel, pixel, row, column, at;
  wire signed [31:0] acc;
  wire signed [7:0] y;

  mac #(BITS, SATURATES) sums (clock, k == 0, HAS_BIAS ? biases[channel] : 32'sd0, x, w, acc);
  output_stage #(OUTPUT_ZERO_POINT, MIN, MAX, ROUNDS_ONCE) stage (
      acc, multipliers[channel], shifts[channel], y);

  task check(inout integer wrong);
    $readmemh($sformatf("layer%0d_input.hex", NUMBER), inputs);
    $readmemh($sformatf("layer%0d_weights.hex", NUMBER), weights);
    $readmemh($sformatf("layer%0d_multiplier.hex", NUMBER), multipliers);
    $readmemh($sformatf("layer%0d_shift.hex", NUMBER), shifts);
    $readmemh($sformatf("layer%0d_output.hex", NUMBER), expected);
    if (HAS_BIAS) $readmemh($sformatf("layer%0d_bias.hex", NUMBER), biases);
    $display("layer %0d", NUMBER);
    for (i = 0; i < RESULTS; i = i + 1) begin
      channel = i % CHANNELS;
      pixel = i / CHANNELS;
      for (k = 0; k < TERMS; k = k + 1) begin
        row = pixel / OUT_WIDTH % OUT_HEIGHT * STRIDE_Y + k / SHARE / KERNEL_WIDTH * DILATION_Y - TOP;
        column = pixel % OUT_WIDTH * STRIDE_X + k / SHARE % KERNEL_WIDTH * DILATION_X - LEFT;
        at = ((pixel / OUT_WIDTH / OUT_HEIGHT * HEIGHT + row) * WIDTH + column) * DEPTH;
        at = at + channel / (CHANNELS / GROUPS) * SHARE + k % SHARE;
        x = row < 0 || row >= HEIGHT || column < 0 || column >= WIDTH ? 0
            : inputs[at] - INPUT_ZERO_POINT;
        w = weights[channel*CHANNEL_STEP+k*TERM_STEP];
        #1 clock = 1;
        #1 clock = 0;
      end
      $write("%0d%s", y, i % 16 == 15 || i == RESULTS - 1 ? "\n" : " ");
      if (y !== expected[i] || ^y === 1'bx) wrong = wrong + 1;
    end
  endtask
endmodule

module testbench;
  integer wrong = 0;
$layers
  initial begin
$checks
    $display("# %s: %0d wrong", wrong ? "FAIL" : "PASS", wrong);
    if (wrong) $fatal(1);
  end
endmodule
