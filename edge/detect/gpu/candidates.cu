// Picks the rows whose best class reaches a score, so that tens of rows go to the host, not all.
// `picked` has room for every row: there is no cap.

struct alignas(16) Candidate {
    float box[4], score;
    int kind, row, unused;
};

// counters[0] counts the rows picked, and counters[1] those that are not numbers.
extern "C" __global__ void pick_candidates(const float* boxes, const float* scores, const float* min_score,
                                           int* counters, Candidate* picked, int rows, int classes) {
    const int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float best = -1, total = 0;
    int kind = 0;
    for (int index = 0; index < classes; ++index) {
        const float score = scores[row * classes + index];
        total += score;
        if (score > best) best = score, kind = index;
    }
    if (!(total < 3e38f)) atomicAdd(counters + 1, 1);
    if (best < *min_score) return;
    const float* box = boxes + 4 * row;
    picked[atomicAdd(counters, 1)] = Candidate{{box[0], box[1], box[2], box[3]}, best, kind, row, 0};
}
