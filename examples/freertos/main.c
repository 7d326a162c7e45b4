/* Two models run in steps, in two tasks of one priority, which the tick preempts.
 *
 * `camera` takes its image by rows, from the tick's interrupt, and leaves the last push to its
 * task. `voice` abandons a run before each that it finishes. Made-up bytes stand in for the
 * sensors, and every result must be the one that a whole run gave before the tasks started. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "FreeRTOS.h"
#include "task.h"

#include "board.h"
#include "camera.h"
#include "voice.h"

#define ROUNDS 4
#define STACK_WORDS 1024 /* More than `stepping.stack_bytes`, with the FPU's registers on top. */

typedef struct {
    uint32_t expected[ROUNDS];
    volatile unsigned steps, preempted_steps, exact_runs;
    volatile bool is_done;
} tally;

static tally of_camera, of_voice;
static TaskHandle_t camera_task;
static volatile unsigned ticks, frame;
static volatile int next_row = -1; /* While it is negative, the camera is off. */

static void make_up(void *data, size_t size, uint32_t seed)
{
    for (size_t i = 0; i < size; i++) {
        seed = seed * 1664525u + 1013904223u;
        ((uint8_t *)data)[i] = (uint8_t)(seed >> 26); /* Four such bytes are a small float. */
    }
}

static uint32_t hash(const void *data, size_t size)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < size; i++) sum = sum * 31 + ((const uint8_t *)data)[i];
    return sum;
}

static void read_row(unsigned number, int row)
{
    make_up(camera_input_0_row(), CAMERA_INPUT_0_ROW_BYTES, number * 1000 + (uint32_t)row);
}

static void listen(unsigned number) { make_up(voice_input_0(), VOICE_INPUT_0_BYTES, number); }
static uint32_t seen(void) { return hash(camera_output_0(), CAMERA_OUTPUT_0_BYTES); }
static uint32_t heard(void) { return hash(voice_output_0(), VOICE_OUTPUT_0_BYTES); }

/* It stands in for the camera's interrupt at the end of each line. */
void vApplicationTickHook(void)
{
    ticks++;
    if (next_row < 0) return;

    read_row(frame, next_row++);
    if (camera_input_0_is_last_row()) {
        next_row = -1; /* No row may be written until the task has finished this frame. */
        vTaskNotifyGiveFromISR(camera_task, NULL);
    } else if (camera_push() != 0) {
        stop(false);
    }
}

static int counted(int (*step)(void), tally *own)
{
    const unsigned before = ticks;
    const int status = step();
    own->steps++;
    own->preempted_steps += ticks != before;
    return status;
}

static void report(const char *name, const tally *own)
{
    print(name);
    print_number(": ", own->exact_runs);
    print_number(" exact runs of ", ROUNDS);
    print_number(", in ", own->steps);
    print_number(" steps, of which the tick interrupted ", own->preempted_steps);
    print("\n");
}

static void see(void *unused)
{
    (void)unused;
    camera_reset();
    for (frame = 0; frame < ROUNDS; frame++) {
        next_row = 0;
        ulTaskNotifyTake(pdTRUE, portMAX_DELAY);

        int status;
        while ((status = counted(camera_step, &of_camera)) == CAMERA_MORE) {
            /* Feed a watchdog here, or see whether the result is still wanted. */
        }
        of_camera.exact_runs += status == 0 && seen() == of_camera.expected[frame];
    }

    while (!of_voice.is_done) taskYIELD();
    report("camera", &of_camera);
    report("voice", &of_voice);
    stop(of_camera.exact_runs == ROUNDS && of_voice.exact_runs == ROUNDS);
}

static void hear(void *unused)
{
    (void)unused;
    for (unsigned round = 0; round < ROUNDS; round++) {
        /* Each run keeps pace with a frame, so that both models compute at once. */
        while (frame < round || next_row >= 0) taskYIELD();

        listen(round + ROUNDS);
        for (unsigned step = 0; step <= round; step++) voice_step();
        voice_reset(); /* That abandons the run. */

        listen(round);
        int status;
        while ((status = counted(voice_step, &of_voice)) == VOICE_MORE) {
        }
        of_voice.exact_runs += status == 0 && heard() == of_voice.expected[round];
    }
    of_voice.is_done = true;
    for (;;) taskYIELD();
}

int main(void)
{
    static StaticTask_t tasks[2];
    static StackType_t stacks[2][STACK_WORDS];

    camera_reset();
    for (unsigned round = 0; round < ROUNDS; round++) {
        for (int row = 0; row < CAMERA_INPUT_0_ROWS; row++) {
            read_row(round, row);
            camera_push();
        }
        of_camera.expected[round] = seen();

        voice_reset();
        listen(round);
        voice_run();
        of_voice.expected[round] = heard();
    }

    camera_task = xTaskCreateStatic(see, "camera", STACK_WORDS, NULL, 1, stacks[0], &tasks[0]);
    xTaskCreateStatic(hear, "voice", STACK_WORDS, NULL, 1, stacks[1], &tasks[1]);
    vTaskStartScheduler();
    return 1;
}
