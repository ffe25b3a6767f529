// Linked with run_op.cpp, this runs a graph's last node on the matrix kernel, with AMX emulated.
// Registers are as wide as this processor's vectors. AMX_REFUSED=1 refuses the permission.
#include <pthread.h>

#include <array>
#include <atomic>
#include <thread>
#include <vector>

#include "kernels.h"
#include "matmul/vectors.h"

#define KEEPWARM_AMX 1

namespace keepwarm::matrix::amx {

using Config = std::array<uint8_t, 64>;
thread_local Config config;
thread_local uint32_t registers[8][16][16];
std::atomic<int64_t> products;

bool ask_permission() { return !getenv("AMX_REFUSED"); }
void load_config(const void * p) { config = read<Config>(p); }
void store_config(void * p) { memcpy(p, &config, sizeof config); }

int row_bytes(int r) {
    GGML_ASSERT(ask_permission() && config[0] == 1 && config[48 + r] == 16);
    return config[16 + 2 * r];
}

template <int R> void zero() { memset(registers[R], 0, sizeof registers[R]); }

template <int R, class Row> void load(const Row * p) {
    for (int i = 0; i < 16; i++) {
        memcpy(registers[R][i], p + i, row_bytes(R));
    }
}

template <int R, class Row> void stream(const Row * p) { load<R>(p); }

template <int R, class Row> void store(Row * p) {
    for (int i = 0; i < 16; i++) {
        memcpy(p + i, registers[R][i], row_bytes(R));
    }
}

template <int Sums, int Inputs, int Weights> void add_bf16_product() {
    GGML_ASSERT(row_bytes(Inputs) == 64 && row_bytes(Sums) == row_bytes(Weights));
    products++;
    for (int i = 0; i < 16; i++) {
        f32v sums = read<f32v>(registers[Sums][i]);
        for (int k = 0; k < 16; k++) {
            const u32v x = u32v{} + registers[Inputs][i][k], w = read<u32v>(registers[Weights][k]);
            sums += (f32v) (x << 16) * (f32v) (w << 16);
            sums += (f32v) (x & 0xffff0000) * (f32v) (w & 0xffff0000);
        }
        memcpy(registers[Sums][i], &sums, sizeof sums);
    }
}

template <int Sums, int Inputs, int Weights> void add_byte_product() {
    GGML_ASSERT(row_bytes(Inputs) == 64 && row_bytes(Sums) == row_bytes(Weights));
    products++;
    for (int i = 0; i < 16; i++) {
        i32v sums = read<i32v>(registers[Sums][i]);
        for (int k = 0; k < 64; k++) {
            const i32v w = (i32v) (read<u32v>(registers[Weights][k / 4]) << (24 - k % 4 * 8)) >> 24;
            sums += w * ((const int8_t *) registers[Inputs][i])[k];
        }
        memcpy(registers[Sums][i], &sums, sizeof sums);
    }
}

}  // namespace keepwarm::matrix::amx

#include "matmul/matmul.cpp"

// ggml's own pool of threads is private to its CPU library.
struct ggml_threadpool {
    pthread_barrier_t barrier;
    std::atomic<int> next;
};

void ggml_barrier(ggml_threadpool * pool) { pthread_barrier_wait(&pool->barrier); }
void ggml_threadpool_chunk_set(ggml_threadpool * pool, int value) { pool->next = value; }
int ggml_threadpool_chunk_add(ggml_threadpool * pool, int n) { return pool->next.fetch_add(n); }

void compute_emulated(ggml_cgraph * graph, int count) {
    using namespace keepwarm;
    const ggml_tensor * node = ggml_graph_node(graph, -1);
    GGML_ASSERT(matmul_supported(node));
    // All ones are NaNs, so a result shows if stale memory went into it.
    std::vector<char> work(matmul_work_size(node, count) + CACHE_LINE, -1);
    ggml_threadpool pool;
    pthread_barrier_init(&pool.barrier, nullptr, count);
    std::vector<std::thread> threads;
    for (int i = 0; i < count; i++) {
        threads.emplace_back([&, i] {
            const matrix::amx::Config ggmls = matrix::amx::config = {1, 0, 7};
            matmul({i, count, work.size(), work.data(), &pool}, graph, graph->n_nodes - 1);
            GGML_ASSERT(matrix::amx::config == ggmls);
        });
    }
    for (std::thread & thread : threads) {
        thread.join();
    }
    fprintf(stderr, "AMX products: %ld\n", (long) matrix::amx::products);
}
