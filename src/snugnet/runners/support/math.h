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
double exp(double x);
double log(double x);
double sqrt(double x);

/* The others take the long way through doubles. They give the right results in an emulator, but
 * far more slowly than a firmware's own library. */

static inline float copysignf(float x, float y)
{
    return __builtin_copysignf(x, y);
}

static inline float rintf(float x)
{
    return fabsf(x - truncf(x)) == 0.5f ? 2 * roundf(x / 2) : roundf(x);
}

static inline float nearbyintf(float x)
{
    return rintf(x);
}

static inline float expm1f(float x)
{
    return fabsf(x) < 1e-8f ? x : (float)(exp(x) - 1);
}

static inline float log1pf(float x)
{
    return fabsf(x) < 1e-8f ? x : (float)log(1.0 + x);
}

static inline float powf(float x, float y)
{
    if (y == 0 || x == 1 || (x == -1 && fabsf(y) == INFINITY)) return 1;
    if (x < 0 && x > -INFINITY && y != truncf(y)) return NAN;
    float size = (float)exp(y * log(fabsf(x)));
    return fabsf(fmodf(y, 2)) == 1 ? copysignf(size, x) : size;
}

static inline float sinhf(float x)
{
    return fabsf(x) < 1e-4f ? x : (float)((exp(x) - exp(-x)) / 2);
}

static inline float coshf(float x)
{
    return (float)((exp(x) + exp(-x)) / 2);
}

static inline float tanhf(float x)
{
    return fabsf(x) < 1e-4f ? x : (float)(1 - 2 / (exp(2.0 * x) + 1));
}

static inline float asinhf(float x)
{
    return fabsf(x) < 1e-4f ? x : copysignf((float)log(fabsf(x) + sqrt((double)x * x + 1)), x);
}

static inline float acoshf(float x)
{
    return x < 1 ? NAN : (float)log(x + sqrt((double)x * x - 1));
}

static inline float atanhf(float x)
{
    return fabsf(x) < 1e-4f ? x : (float)(log((1.0 + x) / (1.0 - x)) / 2);
}

static inline float atanf(float x)
{
    /* After three halvings of the angle, its series converges quickly. */
    double t = fabsf(x) > 1e18f ? copysignf(1e18f, x) : x, sum = 0;
    for (int i = 0; i < 3; i++) t /= 1 + sqrt(1 + t * t);
    for (int n = 15; n > 0; n -= 2) sum = 1.0 / n - t * t * sum;
    return (float)(8 * t * sum);
}

static inline float atan2f(float y, float x)
{
    float angle = y == 0 && x == 0 ? y : atanf(y / x);
    return copysignf(1, x) > 0 ? angle : angle + copysignf(3.14159265f, y);
}

static inline float asinf(float x)
{
    return atan2f(x, (float)sqrt(1 - (double)x * x));
}

static inline float acosf(float x)
{
    return atan2f((float)sqrt(1 - (double)x * x), x);
}

static inline float erff(float x)
{
    if (fabsf(x) > 4) return copysignf(1, x);
    double square = (double)x * x, term = x, sum = x;
    for (int n = 3; n < 120; n += 2) sum += term *= 2 * square / n;
    return (float)(1.1283791670955126 * exp(-square) * sum);
}

#endif
