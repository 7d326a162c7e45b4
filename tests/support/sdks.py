"""Build a package's example on this machine, against mocks of each SDK."""

from support.builds import check

EXAMPLES = {
    "arduino": "examples/SelfTest/SelfTest.ino",
    "platformio": "examples/self_test/src/main.cpp",
    "esp-idf": "examples/self_test/main/main.c",
    "zephyr": "samples/self_test/src/main.c",
    "cmsis": "examples/self_test/main.c",
}

# Each clock moves by 7 microseconds between two readings. Zephyr's and Arduino's wrap meanwhile.
_MOCKS = {
    "Arduino.h": """
        #include <stdio.h>
        #include <stdlib.h>
        static struct {
            void begin(long) {}
            void write(int byte) { putchar(byte); }
            int read() { puts("listening"); exit(0); }
            void print(const char *text) { printf("%s", text); }
            void print(long number) { printf("%ld", number); }
            template <class T> void println(T value) { print(value); print("\\n"); }
        } Serial;
        static unsigned long micros() { static unsigned long now = -10; return now += 7; }
        inline void delay(long) {}
        inline void yield() {}
        void setup(), loop();
        int main() { setup(); loop(); }
    """,
    "sdkconfig.h": "",
    "esp_timer.h": """
        static int64_t esp_timer_get_time(void) { static int64_t now; return now += 7; }
        void app_main(void);
        int main(void) { app_main(); }
    """,
    "zephyr/kernel.h": """
        #include <stdio.h>
        #define printk printf
        #define k_cyc_to_us_floor64(cycles) ((cycles) / 10)
        static uint32_t k_cycle_get_32(void) { static uint32_t now = -100; return now += 70; }
    """,
    "zephyr/drivers/uart.h": """
        #include <stdlib.h>
        #define DEVICE_DT_GET(node) NULL
        #define uart_poll_out(device, byte) putchar(byte)
        #define uart_err_check(device) (void)device
        #define uart_poll_in(device, byte) (puts("listening"), exit(0), *(byte) = 0)
    """,
    "RTE_Components.h": '#define CMSIS_device_header "device.h"',
    "device.h": """
        #include <stdlib.h>
        enum { SystemCoreClock = 10000000 };
        static struct { uint32_t LOAD, VAL; } timer;
        #define SysTick (timer.VAL -= 35, &timer)
        #define SysTick_Config(period) (timer.VAL = timer.LOAD = (period) - 1)
        #define SystemCoreClockUpdate()
        #define __WFI() exit(0)
    """,
}


def build_example(package, folder, mocks, *arguments):
    for name, text in _MOCKS.items():
        (mocks / name).parent.mkdir(parents=True, exist_ok=True)
        (mocks / name).write_text(text)
    language = "c" if EXAMPLES[package].endswith(".c") else "c++"
    flags = ["-Wall", "-Wextra", "-Werror", f"-I{mocks}", "-Isrc"]
    check(["cc", *flags, *arguments, "-x", language, EXAMPLES[package], "-lm"], folder)


def run_example(package, folder, mocks):
    build_example(package, folder, mocks, *folder.glob("src/*.c"), "-o", mocks / "example")
    return check([mocks / "example"])
