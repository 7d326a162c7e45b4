/* Classifies digits that are stored in flash, and prints how many it got right. */
#include "console.h"
#include "net.h"

#define BRIGHTEST 16.0f

static const struct {
    uint8_t label;
    uint8_t pixels[NET_INPUT_0_COUNT];
} digits[] = {
#include "unseen.inc"
};

static void write_image(const uint8_t *pixels)
{
    int8_t *image = net_input_0();

    for (int i = 0; i < NET_INPUT_0_COUNT; i++) {
        const int steps = (int)(pixels[i] / BRIGHTEST / NET_INPUT_0_SCALE + 0.5f);
        image[i] = (int8_t)(steps + NET_INPUT_0_ZERO_POINT);
    }
}

static int likeliest_digit(void)
{
    const int8_t *scores = net_output_0();
    int best = 0;

    for (int digit = 1; digit < NET_OUTPUT_0_COUNT; digit++) {
        if (scores[digit] > scores[best]) {
            best = digit;
        }
    }
    return best;
}

int main(void)
{
    const unsigned total = sizeof digits / sizeof digits[0];
    unsigned right = 0;

    net_reset();
    for (unsigned i = 0; i < total; i++) {
        write_image(digits[i].pixels);
        if (net_run() != 0) {
            return 1;
        }
        right += likeliest_digit() == digits[i].label;
    }

    print("Accuracy: ");
    print_number(right);
    print(" of ");
    print_number(total);
    print(" unseen digits\n");
    return 0;
}
