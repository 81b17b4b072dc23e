#include "threads.h"

#include <ucontext.h>

#include <array>
#include <vector>

namespace packlane::testing {
namespace {

struct Thread {
  ucontext_t context;
  bool is_running;
  std::array<char, 1 << 15> stack;
};

struct Block {
  ucontext_t scheduler = {};
  std::vector<Thread> threads = std::vector<Thread>(kernels::cuda::kBlockThreads);
  const std::function<void()>* kernel = nullptr;
};

Block& block() {
  static Block one_at_a_time;
  return one_at_a_time;
}

void run_thread() {
  (*block().kernel)();
  block().threads[threadIdx.x].is_running = false;
}

void run_block() {
  for (Thread& thread : block().threads) {
    getcontext(&thread.context);
    thread.context.uc_stack = {.ss_sp = thread.stack.data(), .ss_size = thread.stack.size()};
    thread.context.uc_link = &block().scheduler;
    makecontext(&thread.context, run_thread, 0);
    thread.is_running = true;
  }
  for (bool any_ran = true; any_ran;) {
    any_ran = false;
    for (threadIdx.x = 0; threadIdx.x < block().threads.size(); ++threadIdx.x) {
      if (Thread& thread = block().threads[threadIdx.x]; thread.is_running) {
        any_ran = true;
        swapcontext(&block().scheduler, &thread.context);
      }
    }
  }
}

}  // namespace

void packlane_launch(kernels::cuda::Grid grid, const std::function<void()>& kernel) {
  block().kernel = &kernel;
  for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y) {
    for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) {
      run_block();
    }
  }
}

void wait_for_other_threads() {
  swapcontext(&block().threads[threadIdx.x].context, &block().scheduler);
}

}  // namespace packlane::testing
