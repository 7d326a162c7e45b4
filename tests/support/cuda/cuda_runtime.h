/* Enough of CUDA to run generated code on a CPU. The threads of a block are coroutines, and the
   blocks take turns. Work waits in its stream until someone synchronizes, as it may on a GPU. */
#pragma once

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <chrono>
#include <functional>
#include <tuple>
#include <vector>

#define __CUDACC__
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
    unsigned x, y, z;
    dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
    unsigned count() const { return x * y * z; }
    dim3 at(unsigned number) const { return dim3(number % x, number / x % y, number / x / y); }
};

static dim3 blockIdx, threadIdx, blockDim;
static unsigned shim_thread; /* The number of the one that runs. */

struct ShimThread {
    ucontext_t context;
    unsigned barriers, shuffles;
    bool is_done;
    char offers[2][8];
    char stack[1 << 17];
};

static ShimThread shim_threads[1024];
static ucontext_t shim_scheduler;

/* Runs the other threads until some have come as far as this one. None of them may have ended. */
static inline void shim_meet(unsigned ShimThread::*count, unsigned first, unsigned threads)
{
    ShimThread &own = shim_threads[shim_thread];
    own.*count += 1;
    for (unsigned other = first; other < first + threads; other++) {
        while (shim_threads[other].*count < own.*count) {
            if (shim_threads[other].is_done) abort();
            swapcontext(&own.context, &shim_scheduler);
        }
    }
}

static inline void __syncthreads() { shim_meet(&ShimThread::barriers, 0, blockDim.count()); }

template <typename T>
static inline T __shfl_sync(unsigned mask, T value, int lane, int lanes)
{
    const unsigned first = threadIdx.x / lanes * lanes, turn = shim_threads[threadIdx.x].shuffles % 2;
    if (mask != (unsigned)(((1ull << lanes) - 1) << first % 32)) abort();

    memcpy(shim_threads[threadIdx.x].offers[turn], &value, sizeof value);
    shim_meet(&ShimThread::shuffles, first, lanes);
    memcpy(&value, shim_threads[first + lane].offers[turn], sizeof value);
    return value;
}

static inline float __fmul_rn(float a, float b) { return a * b; }

enum cudaError_t {
    cudaSuccess,
    cudaErrorInitializationError = 3,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorInsufficientDriver = 35,
    cudaErrorNoDevice = 100,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum { cudaHostRegisterMapped = 2 };
struct cudaFuncAttributes { int ptxVersion; };
enum cudaStreamCaptureMode { cudaStreamCaptureModeThreadLocal };

typedef std::function<void()> ShimTask;
typedef std::vector<ShimTask> *cudaStream_t, *cudaGraph_t, *cudaGraphExec_t;
typedef std::chrono::steady_clock::time_point *cudaEvent_t;

/* From the addresses of a kernel's arguments to its call. */
typedef std::function<ShimTask(void **)> ShimKernel;

template <typename... Parameters>
static const void *shim_kernel(void (*kernel)(Parameters...))
{
    return new ShimKernel([kernel](void **addresses) -> ShimTask {
        std::tuple<Parameters...> values;
        std::apply([&](auto &...value) { (memcpy(&value, *addresses++, sizeof value), ...); }, values);
        return [kernel, values] { std::apply(kernel, values); };
    });
}

static std::vector<ShimTask> shim_default_stream;

static inline cudaError_t shim_enqueue(cudaStream_t stream, ShimTask task)
{
    (stream ? stream : &shim_default_stream)->push_back(task);
    return cudaSuccess;
}

static inline const char *cudaGetErrorString(cudaError_t code)
{
    return code == cudaErrorNoDevice ? "there is no device" : "the call was invalid";
}

static inline cudaError_t cudaStreamCreate(cudaStream_t *stream)
{
    if (getenv("SHIM_HAS_NO_DEVICE")) return cudaErrorNoDevice;
    *stream = new std::vector<ShimTask>;
    return cudaSuccess;
}

static inline cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    for (const ShimTask &task : *stream) task();
    stream->clear();
    return cudaSuccess;
}

static inline cudaError_t cudaDeviceSynchronize() { return cudaStreamSynchronize(&shim_default_stream); }

static inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, cudaMemcpyKind)
{
    cudaDeviceSynchronize();
    memcpy(to, from, bytes);
    return cudaSuccess;
}

static inline cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    if (getenv("SHIM_HAS_NO_DEVICE")) return cudaErrorNoDevice;
    if (posix_memalign(memory, 256, bytes)) abort();
    memset(*memory, 0xA5, bytes);
    return cudaSuccess;
}

static inline cudaError_t cudaMemcpyAsync(
    void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream)
{
    return shim_enqueue(stream, [=] { memcpy(to, from, bytes); });
}

static inline cudaError_t cudaHostRegister(void *, size_t, unsigned) { return cudaSuccess; }

static inline cudaError_t cudaHostGetDevicePointer(void **device, void *host, unsigned)
{
    *device = host;
    return cudaSuccess;
}

static inline cudaError_t cudaDriverGetVersion(int *version)
{
    *version = 11040;
    return cudaSuccess;
}

static inline cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *)
{
    attributes->ptxVersion = 52;
    return cudaSuccess;
}

static ShimTask shim_call;

static void shim_run_thread()
{
    shim_call();
    shim_threads[shim_thread].is_done = true;
}

/* Odd blocks run their threads backwards, so that a missing barrier shows in either direction. */
static void shim_run_block(unsigned block)
{
    const unsigned count = blockDim.count();
    for (unsigned i = 0; i < count; i++) {
        ShimThread &thread = shim_threads[i];
        thread.barriers = thread.shuffles = thread.is_done = 0;
        if (!thread.context.uc_link) getcontext(&thread.context);
        thread.context.uc_stack.ss_sp = thread.stack;
        thread.context.uc_stack.ss_size = sizeof thread.stack;
        thread.context.uc_link = &shim_scheduler;
        makecontext(&thread.context, shim_run_thread, 0);
    }

    for (unsigned turn = 0, running = count; running; turn = (turn + 1) % count) {
        shim_thread = block % 2 ? count - 1 - turn : turn;
        threadIdx = blockDim.at(shim_thread);
        ShimThread &thread = shim_threads[shim_thread];
        if (thread.is_done) continue;
        swapcontext(&shim_scheduler, &thread.context);
        running -= thread.is_done;
    }
}

static inline cudaError_t cudaLaunchKernel(
    const void *kernel, dim3 blocks, dim3 threads, void **arguments, size_t, cudaStream_t stream)
{
    const bool fits = threads.count() <= 1024 && threads.z <= 64 && (blocks.y | blocks.z) <= 65535;
    if (!blocks.count() || !threads.count() || !fits) return cudaErrorInvalidConfiguration;

    const ShimTask call = (*(const ShimKernel *)kernel)(arguments);
    return shim_enqueue(stream, [=] {
        shim_call = call;
        blockDim = threads;
        for (unsigned block = 0; block < blocks.count(); block++) {
            blockIdx = blocks.at(block);
            shim_run_block(block);
        }
    });
}

static inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode)
{
    return cudaStreamSynchronize(stream);
}

static inline cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    *graph = new std::vector<ShimTask>;
    stream->swap(**graph);
    return cudaSuccess;
}

static inline cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *to, cudaGraph_t graph, int)
{
    *to = new std::vector<ShimTask>(*graph);
    return cudaSuccess;
}

static inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream)
{
    stream->insert(stream->end(), graph->begin(), graph->end());
    return cudaSuccess;
}

static inline cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    *event = new std::chrono::steady_clock::time_point;
    return cudaSuccess;
}

static inline void cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    cudaStreamSynchronize(stream);
    *event = std::chrono::steady_clock::now();
}

static inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }

static inline void cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t stop)
{
    *milliseconds = std::chrono::duration<float, std::milli>(*stop - *start).count();
}

static inline void cudaHostUnregister(void *) {}
static inline void cudaFree(void *memory) { cudaDeviceSynchronize(), free(memory); }
static inline void cudaEventDestroy(cudaEvent_t event) { delete event; }
static inline void cudaStreamDestroy(cudaStream_t stream) { delete stream; }
static inline void cudaGraphDestroy(cudaGraph_t graph) { delete graph; }
static inline void cudaGraphExecDestroy(cudaGraphExec_t graph) { delete graph; }
