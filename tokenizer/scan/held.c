#include "tokenizer/scan/held.h"

struct held held_make(struct budget *budget, size_t limit)
{
    return (struct held){.bytes = BUFFER_UP_TO(limit), .budget = budget};
}

void held_release(struct held *held)
{
    buffer_release(&held->bytes);
    if (held->charged)
        budget_return(held->budget, held->charged);
    held->charged = 0;
}

bool held_charge(struct held *held)
{
    size_t growth = held->bytes.capacity - held->charged;
    if (held->bytes.failed || (growth && !budget_take(held->budget, growth)))
        return false;
    held->charged += growth;
    return true;
}

bool held_append(struct held *held, struct slice bytes)
{
    buffer_append(&held->bytes, bytes);
    return held_charge(held);
}

bool held_shrink(struct held *held)
{
    struct held large = *held;
    *held = held_make(large.budget, large.bytes.limit);
    bool kept = held_append(held, buffer_view(&large.bytes));
    held_release(&large);
    return kept;
}
