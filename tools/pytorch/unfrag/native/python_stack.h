/* python_stack.h: the calling thread's Python frames, read without the GIL.
 *
 * Most of PyTorch's operations let go of the GIL before they allocate. Taking it back is slow
 * beside a busy thread, and deadlocks under PyTorch's own lock. It is not needed: only its own
 * thread changes a thread's frames, each frame keeps its code alive, and code never changes.
 */
#ifndef UNFRAG_TORCH_PYTHON_STACK_H
#define UNFRAG_TORCH_PYTHON_STACK_H

#include "process.h"
#include "unfrag.h"

#include <mutex>
#include <vector>

namespace unfrag
{

inline uint64_t hash_with(uint64_t hash, uint64_t value)
{
    __uint128_t product = __uint128_t{hash ^ value} * 0x9e3779b97f4a7c15U;
    return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
}

/* The caller must keep the object alive, as a frame of its thread does. */
const char *class_name(const void *object);

/* It holds a process-wide lock for as long as it lives. */
class PythonStack
{
  public:
    /* Call it from Python code, with the GIL. It finds where this interpreter keeps its frames;
     * false means that no known layout gives the stack that Python's own API does. */
    static bool attach();

    /* Stacks are empty from now on. The interpreter frees other threads' frames as it exits. */
    static void detach();

    /* From now on a glance has the objects on which the method with this code is running. Call it
     * after attach(), from a function whose first argument is that code. False: none was found. */
    static bool watch_method(const void *code);

    PythonStack();

    struct Glance {
        uint64_t fingerprint; /* equal only for equal stacks, but for the chance of 64 bits */
        const void *innermost, *outermost; /* null outside the watched method */
    };

    /* It reads no text. */
    Glance glance() const;

    /* Innermost first. The text lasts as long as this object. */
    std::vector<uf_frame> frames() const;

  private:
    std::lock_guard<BriefLock> lock;
    const char *innermost = nullptr;
};

} // namespace unfrag

#endif
