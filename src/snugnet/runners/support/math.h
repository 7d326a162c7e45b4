/* Stands in for the C library's header when `zig cc` builds for a bare-metal CPU. */
#ifndef SNUGNET_MATH_H
#define SNUGNET_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

float expf(float x);
float roundf(float x);

#endif
