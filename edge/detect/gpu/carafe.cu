// CARAFE's softmax, pixel shuffle and reassembly in one pass. Compile with -DKERNEL=5.
//
//   out[c, 2i + a, 2j + b] = sum over taps (m, n) of softmax(logits[2a + b, :, i, j])[m, n]
//                                                    * x[c, i + m - BORDER, j + n - BORDER]
//
// A block takes one tile of input pixels and up to CHUNK channels. It first puts the tile's weights in
// shared memory. Each thread then takes eight channels of one pixel, and uses every input that it loads
// for all four outputs of that pixel. Sums are FP32. Needs no header, so NVRTC needs no include path.

constexpr int TAPS = KERNEL * KERNEL, BORDER = KERNEL / 2;
constexpr int TILE_WIDTH = 8, TILE_HEIGHT = 4, PIXELS = TILE_WIDTH * TILE_HEIGHT, THREADS = 4 * PIXELS;
constexpr int LANES = 8, CHUNK = 64;

#ifdef __CUDACC__  // a CPU build brings its own
struct Half { unsigned short bits; };
__device__ inline float widen(Half value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}
__device__ inline void narrow(float wide, Half& value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(value.bits) : "f"(wide));
}
#endif
__device__ inline float widen(float value) { return value; }
__device__ inline void narrow(float wide, float& value) { value = wide; }

template <typename T, int N> struct alignas(16) Pack { T at[N]; };

// NCHW, or NHWC with the channels padded to a multiple of eight (TensorRT's HWC8).
template <typename T, bool CHANNELS_LAST> struct Map {
    T* data;
    int channels, height, width;

    __device__ int index(int picture, int channel, int y, int x) const {
        if (CHANNELS_LAST) return ((picture * height + y) * width + x) * ((channels + 7) / 8 * 8) + channel;
        return ((picture * channels + channel) * height + y) * width + x;
    }
};

template <typename T, bool CHANNELS_LAST>
__device__ inline Pack<T, LANES> load(Map<const T, CHANNELS_LAST> map, int picture, int channel, int y, int x) {
    const T* first = map.data + map.index(picture, channel, y, x);
    if (CHANNELS_LAST) return *reinterpret_cast<const Pack<T, LANES>*>(first);
    Pack<T, LANES> pack = {};
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane)
        if (channel + lane < map.channels) pack.at[lane] = first[lane * map.height * map.width];
    return pack;
}

template <typename T, bool CHANNELS_LAST>
__device__ inline void store(Map<T, CHANNELS_LAST> map, int picture, int channel, int y, int x, const float* sums) {
    T* first = map.data + map.index(picture, channel, y, x);
    Pack<T, LANES> pack;
#pragma unroll
    for (int lane = 0; lane < LANES; ++lane) {
        const bool real = channel + lane < map.channels;
        narrow(real ? sums[lane] : 0.0f, pack.at[lane]);  // TensorRT wants zeros in the padding
        if (!CHANNELS_LAST && real) first[lane * map.height * map.width] = pack.at[lane];
    }
    if (CHANNELS_LAST) *reinterpret_cast<Pack<T, LANES>*>(first) = pack;
}

template <typename T, bool CHANNELS_LAST>
__device__ inline void carafe(const T* __restrict__ input_data, const T* __restrict__ logit_data,
                              T* __restrict__ output_data, int channels, int height, int width) {
    const Map<const T, CHANNELS_LAST> input{input_data, channels, height, width};
    const Map<const T, CHANNELS_LAST> logits{logit_data, 4 * TAPS, height, width};
    const Map<T, CHANNELS_LAST> output{output_data, channels, 2 * height, 2 * width};
    const int chunks = (channels + CHUNK - 1) / CHUNK;
    const int picture = blockIdx.z / chunks, first_channel = blockIdx.z % chunks * CHUNK;
    const int left = blockIdx.x * TILE_WIDTH, top = blockIdx.y * TILE_HEIGHT;

    __shared__ Pack<float, 4> weights[TAPS][PIXELS];
    {
        const int pixel = threadIdx.x / 4, corner = threadIdx.x % 4;
        const int y = top + pixel / TILE_WIDTH, x = left + pixel % TILE_WIDTH;
        if (y < height && x < width) {
            float odds[TAPS], largest = -3e38f, total = 0;
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) {
                odds[tap] = widen(logits.data[logits.index(picture, corner * TAPS + tap, y, x)]);
                largest = fmaxf(largest, odds[tap]);
            }
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) total += odds[tap] = __expf(odds[tap] - largest);
            const float share = 1 / total;
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) weights[tap][pixel].at[corner] = odds[tap] * share;
        }
    }
    __syncthreads();

    constexpr int PACKS = CHUNK / LANES;
    for (int job = threadIdx.x; job < PIXELS * PACKS; job += THREADS) {
        // Neighbouring threads read neighbouring memory in either layout.
        const int pixel = CHANNELS_LAST ? job / PACKS : job % PIXELS;
        const int channel = first_channel + LANES * (CHANNELS_LAST ? job % PACKS : job / PIXELS);
        const int y = top + pixel / TILE_WIDTH, x = left + pixel % TILE_WIDTH;
        if (y >= height || x >= width || channel >= channels) continue;
        float sums[4][LANES] = {};
        for (int m = 0; m < KERNEL; ++m) {
#pragma unroll
            for (int n = 0; n < KERNEL; ++n) {
                const int source_y = y + m - BORDER, source_x = x + n - BORDER;
                if (source_y < 0 || source_y >= height || source_x < 0 || source_x >= width) continue;
                const Pack<T, LANES> values = load(input, picture, channel, source_y, source_x);
                const Pack<float, 4> weight = weights[m * KERNEL + n][pixel];
#pragma unroll
                for (int lane = 0; lane < LANES; ++lane) {
                    const float value = widen(values.at[lane]);
#pragma unroll
                    for (int corner = 0; corner < 4; ++corner) sums[corner][lane] += weight.at[corner] * value;
                }
            }
        }
#pragma unroll
        for (int corner = 0; corner < 4; ++corner)
            store(output, picture, channel, 2 * y + corner / 2, 2 * x + corner % 2, sums[corner]);
    }
}

#define ENTRY(NAME, T, CHANNELS_LAST)                                                                   \
    extern "C" __global__ void __launch_bounds__(THREADS)                                               \
        NAME(const T* input, const T* logits, T* output, int channels, int height, int width) {         \
        carafe<T, CHANNELS_LAST>(input, logits, output, channels, height, width);                       \
    }

ENTRY(carafe_fp16_hwc8, Half, true)
ENTRY(carafe_fp16_linear, Half, false)
ENTRY(carafe_fp32_linear, float, false)
