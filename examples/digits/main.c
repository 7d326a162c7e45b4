/* Classifies the digits on standard input: each is a label, then 64 pixels from 0 to 16. */
#include <stdio.h>

#include "digits.h"

#define BRIGHTEST 16.0f

/* Reads one image straight into the model's input. Returns 0 if the file ends first. */
static int read_image(void)
{
    int8_t *image = digits_input_0();

    for (int i = 0; i < DIGITS_INPUT_0_COUNT; i++) {
        int pixel;
        if (scanf("%d", &pixel) != 1) {
            return 0;
        }

        const int steps = (int)((float)pixel / BRIGHTEST / DIGITS_INPUT_0_SCALE + 0.5f);
        image[i] = (int8_t)(steps + DIGITS_INPUT_0_ZERO_POINT);
    }
    return 1;
}

static int likeliest_digit(void)
{
    const int8_t *scores = digits_output_0();
    int best = 0;

    for (int digit = 1; digit < DIGITS_OUTPUT_0_COUNT; digit++) {
        if (scores[digit] > scores[best]) {
            best = digit;
        }
    }
    return best;
}

int main(void)
{
    int label, right = 0, total = 0;

    digits_reset();
    while (scanf("%d", &label) == 1 && read_image()) {
        if (digits_run() != 0) {
            return 1;
        }
        right += likeliest_digit() == label;
        total++;
    }

    if (total == 0) {
        fputs("There are no digits on standard input.\n", stderr);
        return 1;
    }
    printf("Accuracy: %d of %d unseen digits (%.1f%%)\n", right, total, 100.0 * right / total);
    printf("RAM: %d bytes\n", DIGITS_RAM_BYTES);
    return 0;
}
