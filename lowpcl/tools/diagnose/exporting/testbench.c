/* An example testbench, written by `lowpcl export --testbench`.
 *
 *     cc -o testbench THIS_FILE && ./testbench > board.log
 *
 * It computes each layer with weights from the exported input, prints the result as
 * `lowpcl verify` reads it, and exits with 1 if a byte is wrong. Put your own kernel in the
 * place of `neuron` or `check`.
 */
#include "$header"

/* A dense layer is a convolution of 1 x 1 images, and a depthwise one has a group a channel. */
typedef struct {
    int NUMBER, BATCH, HEIGHT, WIDTH, DEPTH, OUT_HEIGHT, OUT_WIDTH, CHANNELS;
    int KERNEL_HEIGHT, KERNEL_WIDTH, STRIDE_Y, STRIDE_X, DILATION_Y, DILATION_X, TOP, LEFT;
    int GROUPS, CHANNEL_STEP, TERM_STEP; /* the steps through the weights */
    int INPUT_ZERO_POINT, OUTPUT_ZERO_POINT, MIN, MAX;
    int BITS, SATURATES, ROUNDS_ONCE; /* of the accumulator, and of the output stage */
    const int8_t *input, *weights, *output;
    const int32_t *multiplier, *shift, *bias;
} Layer;

/* The final sum, as an accumulator of so many bits holds it. */
static int32_t held(int64_t sum, int bits, int saturates) {
    int64_t half = (int64_t)1 << (bits - 1);
    if (saturates) return (int32_t)(sum < -half ? -half : sum >= half ? half - 1 : sum);
    return (int32_t)(((sum + half) & (2 * half - 1)) - half);
}

/* acc * multiplier / 2^(31 + shift). A positive shift goes right. */
static int64_t rescale(int32_t acc, int32_t multiplier, int shift, int once) {
    int right = shift > 0 ? shift : 0;
    int64_t high, half = ((int64_t)1 << right) >> 1;
    if (once) return ((int64_t)acc * multiplier + ((int64_t)1 << (30 + shift))) >> (31 + shift);
    acc = (int32_t)((uint32_t)acc << (right - shift));
    high = ((int64_t)acc * multiplier + (1 << 30)) >> 31;         /* ties up */
    return high < 0 ? -((half - high) >> right) : (high + half) >> right; /* ties away from 0 */
}

static int8_t neuron(const Layer *l, int sample, int y, int x, int channel) {
    int depth = l->DEPTH / l->GROUPS, first = channel / (l->CHANNELS / l->GROUPS) * depth;
    int terms = l->KERNEL_HEIGHT * l->KERNEL_WIDTH * depth;
    int64_t sum = l->bias ? l->bias[channel] : 0, result;
    for (int k = 0; k < terms; k++) {
        int row = y * l->STRIDE_Y + k / depth / l->KERNEL_WIDTH * l->DILATION_Y - l->TOP;
        int column = x * l->STRIDE_X + k / depth % l->KERNEL_WIDTH * l->DILATION_X - l->LEFT;
        int pixel = (sample * l->HEIGHT + row) * l->WIDTH + column;
        if (row < 0 || row >= l->HEIGHT || column < 0 || column >= l->WIDTH) continue;
        sum += (l->input[pixel * l->DEPTH + first + k % depth] - l->INPUT_ZERO_POINT) *
               l->weights[channel * l->CHANNEL_STEP + k * l->TERM_STEP];
    }
    result = rescale(held(sum, l->BITS, l->SATURATES), l->multiplier[channel], l->shift[channel],
                     l->ROUNDS_ONCE);
    result += l->OUTPUT_ZERO_POINT;
    return (int8_t)(result < l->MIN ? l->MIN : result > l->MAX ? l->MAX : result);
}

static long check(const Layer *l) {
    static int8_t result[$largest];
    long count = 0, wrong = 0;
    for (int sample = 0; sample < l->BATCH; sample++)
        for (int y = 0; y < l->OUT_HEIGHT; y++)
            for (int x = 0; x < l->OUT_WIDTH; x++)
                for (int channel = 0; channel < l->CHANNELS; channel++, count++) {
                    result[count] = neuron(l, sample, y, x, channel);
                    wrong += result[count] != l->output[count];
                }
    lowpcl_print_int8("layer", l->NUMBER, result, count);
    return wrong;
}

static const Layer layers[] = {
$layers
};

int main(void) {
    long wrong = 0;
    for (unsigned i = 0; i < sizeof layers / sizeof *layers; i++) wrong += check(&layers[i]);
    LOWPCL_PRINTF("# %s: %ld wrong\n", wrong ? "FAIL" : "PASS", wrong);
    return wrong != 0;
}
