#include "tokenizer/base/budget.h"

bool budget_take(struct budget *budget, size_t amount)
{
    if (!budget)
        return true;
    size_t used = atomic_load(&budget->used);
    do {
        if (amount > budget->limit - used)
            return false;
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + amount));
    return true;
}

bool budget_charge_up_to(struct budget *budget, size_t *charged, size_t due)
{
    if (due <= *charged)
        return true;
    if (!budget_take(budget, due - *charged))
        return false;
    *charged = due;
    return true;
}

void budget_return(struct budget *budget, size_t amount)
{
    if (budget)
        atomic_fetch_sub(&budget->used, amount);
}
