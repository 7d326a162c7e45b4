"""The guarded definitions at the top of the generated files. `M` is the prefix in capitals."""

ALIGNED = """\
#ifndef {M}_ALIGNED
#if defined(__GNUC__) || defined(__clang__) || defined(__TINYC__) || defined(__CC_ARM)
#define {M}_ALIGNED(bytes) __attribute__((aligned(bytes)))
#elif defined(_MSC_VER)
#define {M}_ALIGNED(bytes) __declspec(align(bytes))
#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L
#define {M}_ALIGNED(bytes) _Alignas(bytes)
#else
#error "Define {M}_ALIGNED(bytes) as what aligns an array with this compiler."
#endif
#endif"""

SECTION = """\
#ifndef {M}_SECTION
#if defined(__APPLE__) || defined(_WIN32)
#define {M}_SECTION(name) /* A build for tests on a PC has no such memory. */
#elif defined(__GNUC__) || defined(__clang__) || defined(__CC_ARM)
#define {M}_SECTION(name) __attribute__((section(name)))
#elif defined(__ICCARM__)
#define {M}_SECTION(name) @ name
#else
#error "Define {M}_SECTION(name) as what puts an array in a section with this compiler."
#endif
#endif"""

PSRAM_SECTION = ".ext_ram.bss"

NEEDS_PSRAM = """\
#if defined(ESP_PLATFORM) && !defined(__ZEPHYR__)
#include "sdkconfig.h"
#ifndef CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY
#error "A pool is in PSRAM. Set CONFIG_SPIRAM and CONFIG_SPIRAM_ALLOW_BSS_SEG_EXTERNAL_MEMORY. \\
Arduino cannot, so there give the pool owner = 'caller' in a board file, and allocate it."
#endif
#endif"""

ATTRIBUTES = """\
#if defined(__GNUC__) || defined(__clang__)
#define {M}_MAY_ALIAS __attribute__((may_alias))
#define {M}_INLINE static inline __attribute__((always_inline, unused))
#else
#define {M}_MAY_ALIAS
#define {M}_INLINE static inline
#endif

/* A kernel is built once and stays opaque. Otherwise GCC can take one for pure, and drop it. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define {M}_KERNEL static __attribute__((noipa))
#elif defined(__clang__)
#define {M}_KERNEL static __attribute__((noinline))
#elif defined(__GNUC__)
#define {M}_KERNEL static __attribute__((noinline, noclone))
#else
#define {M}_KERNEL static
#endif"""

SMALL_WITH_CLANG = """\
/* Flash is short, and at -O2 Clang would unroll loops beyond what was allowed for. */
#ifdef __clang__
#pragma clang attribute push(__attribute__((minsize)), apply_to = function)
#endif"""

END_OF_SMALL = """\
#ifdef __clang__
#pragma clang attribute pop
#endif"""

WIDE_INT_ONLY = """\
#if defined(__SIZEOF_INT__) && __SIZEOF_INT__ < 4
#error "This code needs an int of 32 bits, which 8-bit and 16-bit CPUs do not have."
#endif"""

LITTLE_ENDIAN_ONLY = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
#error "These constants are packed for a little-endian CPU."
#endif"""

VECTOR_EXTENSIONS = """\
#if defined(__GNUC__) || defined(__clang__)
/* Vectors never cross this file's boundary, so how they are passed does not matter. */
#pragma GCC diagnostic ignored "-Wpsabi"
#else
#error "This code needs the vector types of GCC or Clang. Compile the model for `generic`."
#endif"""
