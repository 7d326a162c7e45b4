cmake_minimum_required(VERSION 3.18)
set(CMAKE_TOOLCHAIN_FILE "${CMAKE_CURRENT_SOURCE_DIR}/cortex-m4.cmake")
project(firmware C)

find_package(snugnet REQUIRED NO_CMAKE_FIND_ROOT_PATH)

add_executable(firmware main.c startup.c)
snugnet_add_model(firmware ../digits/digits.tflite NAME net BOARD board.toml)

set(script "${CMAKE_CURRENT_SOURCE_DIR}/mps2-an386.ld")
target_compile_options(firmware PRIVATE -O2 -Wall -Wextra -Werror)
target_link_options(firmware PRIVATE "-T${script}" -Wl,--print-memory-usage)
set_target_properties(firmware PROPERTIES SUFFIX .elf LINK_DEPENDS "${script}")

# The digits that stand in for a sensor, as the rows of a C array.
file(READ ../digits/unseen.txt digits)
string(REPLACE " " "," digits "${digits}")
string(REGEX REPLACE "([0-9]+),([0-9,]+)" "{\\1, {\\2}}," digits "${digits}")
file(CONFIGURE OUTPUT unseen.inc CONTENT "${digits}")
target_include_directories(firmware PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")

add_custom_target(run
    COMMAND qemu-system-arm -machine mps2-an386 -display none -serial none -monitor none
        -chardev stdio,id=console -semihosting-config enable=on,chardev=console
        -kernel $<TARGET_FILE:firmware>
    USES_TERMINAL VERBATIM)
