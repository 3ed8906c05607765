#include "tokenizer/unpack/window.h"

#include <sys/mman.h>

enum {
    /* More than the tables of any library. */
    WINDOW_MIN = 192 * 1024,
    /* A library adds its buffers to the window that the data declares. */
    BUFFERS_MAX = 1024 * 1024,
    /* A few bytes in each of those buffers take a page. */
    PAGES = 16 * 1024,
    /* So that no agent can use up the address space, a mapping costs at least this part of it. */
    ADDRESSES_PER_BYTE = 256,
};

static uint64_t lesser(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static bool charge(struct window *window, uint64_t touched)
{
    size_t due = lesser(window->size, touched + PAGES + window->size / ADDRESSES_PER_BYTE);
    return budget_charge_up_to(window->budget, &window->charged, due);
}

void window_release(struct window *window)
{
    if (window->memory)
        munmap(window->memory, window->size);
    budget_return(window->budget, window->charged);
    *window = (struct window){.budget = window->budget, .ahead = window->ahead};
}

void *window_allocate(void *window, size_t size)
{
    struct window *self = window;
    if (size < WINDOW_MIN || self->memory)
        return unpack_allocate(self->budget, size);
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    /* With huge pages, the first byte would take 2 MiB. A kernel without them refuses this. */
    (void)madvise(memory, size, MADV_NOHUGEPAGE);
    self->memory = memory;
    self->size = size;
    return memory;
}

void window_free(void *window, void *memory)
{
    struct window *self = window;
    if (memory && memory == self->memory)
        window_release(self);
    else
        unpack_free(self->budget, memory);
}

enum unpack_status window_fill(struct window *window, size_t taken, const struct decoder_io *io)
{
    window->taken += taken;
    window->made += io->made;
    if (window->size > WINDOW_FILLED_MAX + BUFFERS_MAX && window->made > WINDOW_FILLED_MAX)
        return UNPACK_WINDOW_TOO_LARGE;

    /*
     * A step that had room to spare has given all that was decoded. The library's buffers then hold
     * no more than a copy of the input and one of the output.
     */
    uint64_t copies = io->made < io->capacity ? window->taken + window->made : UINT64_MAX;
    if (!charge(window, window->made + lesser(copies, window->ahead)))
        return UNPACK_NO_MEMORY;
    if (io->at_end)
        window->taken = window->made = 0;
    return UNPACK_OK;
}
