# cython: language_level=3
"""The one system call that Python's `os` lacks."""

from libc.stdint cimport uint64_t

cdef extern from *:
    """
    #ifdef __linux__
    #include <sys/syscall.h>
    #include <unistd.h>

    static int set_slice(uint64_t slice_ns) {
        struct {  /* struct sched_attr, which not every libc declares */
            uint32_t size, policy;
            uint64_t flags;
            int32_t nice;
            uint32_t priority;
            uint64_t runtime, deadline, period;
        } attributes;
        if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 || attributes.policy != 0)
            return 0;
        attributes.policy = 3;  /* SCHED_BATCH */
        attributes.runtime = slice_ns;
        return syscall(SYS_sched_setattr, 0, &attributes, 0) == 0;
    }
    #else
    static int set_slice(uint64_t slice_ns) { return 0; }
    #endif
    """
    bint set_slice(uint64_t slice_ns)


def use_batch_scheduling(uint64_t slice_ns):
    """Return whether the calling thread now has SCHED_BATCH. One with any but the default policy is left alone."""
    return set_slice(slice_ns)
