/* Stands in for the C library's header when `zig cc` builds for a bare-metal CPU. */
#ifndef SNUGNET_MATH_H
#define SNUGNET_MATH_H

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

/* These are the ones that its runtime library has. */
float ceilf(float x);
float cosf(float x);
float exp2f(float x);
float expf(float x);
float fabsf(float x);
float floorf(float x);
float log10f(float x);
float log2f(float x);
float logf(float x);
float roundf(float x);
float sinf(float x);
float sqrtf(float x);
float tanf(float x);
float truncf(float x);
float fmaxf(float x, float y);
float fminf(float x, float y);
float fmodf(float x, float y);

#endif
