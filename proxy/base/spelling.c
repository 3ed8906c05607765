#include "proxy/base/spelling.h"

#include <sys/param.h>

#include "tokenizer/base/ascii.h"

enum {
    WORD_MAX = 64,
    SHORT_WORD_MAX = 4,
};

/* Insertions, deletions, changes and swaps of neighbours each count as one. Case is free. */
static size_t edit_distance(struct slice a, struct slice b)
{
    size_t cost[WORD_MAX + 1][WORD_MAX + 1];
    for (size_t i = 0; i <= a.length; i++) {
        for (size_t j = 0; j <= b.length; j++) {
            if (!i || !j) {
                cost[i][j] = i + j;
                continue;
            }
            bool differ = ascii_lower(a.data[i - 1]) != ascii_lower(b.data[j - 1]);
            size_t best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + differ);
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a.length][b.length];
}

void spelling_consider(struct spelling *spelling, const char *candidate)
{
    struct slice name = slice_of(candidate);
    if (spelling->typed.length > WORD_MAX || name.length > WORD_MAX)
        return;
    size_t distance = edit_distance(spelling->typed, name);
    size_t allowed = name.length <= SHORT_WORD_MAX ? 1 : 2;
    if (distance <= allowed && (!spelling->best || distance < spelling->distance)) {
        spelling->best = candidate;
        spelling->distance = distance;
    }
}
