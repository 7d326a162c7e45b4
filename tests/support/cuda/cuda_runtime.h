/* Enough of CUDA to run generated code on a CPU. Each thread of a block is a real one, and the
   blocks take turns. Work waits in its stream until someone synchronizes, as it may on a GPU. */
#pragma once

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <chrono>
#include <functional>
#include <thread>
#include <tuple>
#include <vector>

#define __CUDACC__
#define __global__
#define __device__
#define __shared__ static
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
    unsigned x;
    dim3(unsigned x = 1) : x(x) {}
};

static thread_local dim3 blockIdx, threadIdx;
static dim3 blockDim;
static pthread_barrier_t shim_barrier;

static inline void __syncthreads() { pthread_barrier_wait(&shim_barrier); }
static inline float __fmul_rn(float a, float b) { return a * b; }

enum cudaError_t {
    cudaSuccess,
    cudaErrorInitializationError = 3,
    cudaErrorInvalidConfiguration = 9,
    cudaErrorInsufficientDriver = 35,
    cudaErrorNoDevice = 100,
};
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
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

static inline cudaError_t shim_enqueue(cudaStream_t stream, ShimTask task)
{
    stream->push_back(task);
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

static inline cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    if (posix_memalign(memory, 256, bytes)) abort();
    memset(*memory, 0xA5, bytes);
    return cudaSuccess;
}

static inline cudaError_t cudaMemcpyAsync(
    void *to, const void *from, size_t bytes, cudaMemcpyKind, cudaStream_t stream)
{
    return shim_enqueue(stream, [=] { memcpy(to, from, bytes); });
}

static inline cudaError_t cudaLaunchKernel(
    const void *kernel, dim3 blocks, dim3 threads, void **arguments, size_t, cudaStream_t stream)
{
    if (!blocks.x || !threads.x || threads.x > 1024) return cudaErrorInvalidConfiguration;

    const ShimTask call = (*(const ShimKernel *)kernel)(arguments);
    const auto work = [=](unsigned thread) {
        threadIdx = thread;
        for (blockIdx = 0; blockIdx.x < blocks.x; blockIdx.x++) {
            call();
            __syncthreads();
        }
    };
    return shim_enqueue(stream, [=] {
        std::vector<std::thread> team;
        blockDim = threads;
        pthread_barrier_init(&shim_barrier, NULL, threads.x);
        for (unsigned thread = 0; thread < threads.x; thread++) team.emplace_back(work, thread);
        for (std::thread &member : team) member.join();
        pthread_barrier_destroy(&shim_barrier);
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

static inline void cudaFree(void *memory) { free(memory); }
static inline void cudaEventDestroy(cudaEvent_t event) { delete event; }
static inline void cudaStreamDestroy(cudaStream_t stream) { delete stream; }
static inline void cudaGraphDestroy(cudaGraph_t graph) { delete graph; }
static inline void cudaGraphExecDestroy(cudaGraphExec_t graph) { delete graph; }
