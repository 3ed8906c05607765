#include "proxy/server/preauth.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>

/* Agents' parties are counted up from 1, and never reach this bit. */
static const uint64_t SOURCE_BIT = UINT64_C(1) << 63;

/* An IPv6 host can pick any address in its /64. */
static uint64_t party_of(const struct ip *source)
{
    uint64_t half;
    memcpy(&half, source->bytes + (ip_is_v4(source) ? sizeof half : 0), sizeof half);
    return be64toh(half) | SOURCE_BIT;
}

static size_t tally_of(const struct stranger *stranger)
{
    return stranger->party % STRANGER_TALLIES;
}

void preauth_init(struct strangers *strangers)
{
    *strangers = (struct strangers){0};
    TAILQ_INIT(&strangers->list);
}

void preauth_add(struct strangers *strangers, struct stranger *stranger, const struct ip *source)
{
    if (stranger->party)
        return;
    stranger->party = party_of(source);
    TAILQ_INSERT_TAIL(&strangers->list, stranger, link);
    strangers->tallies[tally_of(stranger)]++;
    strangers->count++;
}

void preauth_remove(struct strangers *strangers, struct stranger *stranger)
{
    if (!stranger->party)
        return;
    TAILQ_REMOVE(&strangers->list, stranger, link);
    strangers->tallies[tally_of(stranger)]--;
    strangers->count--;
    stranger->party = 0;
}

struct stranger *preauth_pick(const struct strangers *strangers)
{
    size_t most = 0;
    for (size_t i = 0; i < STRANGER_TALLIES; i++)
        most = MAX(most, strangers->tallies[i]);
    struct stranger *stranger = TAILQ_FIRST(&strangers->list);
    while (stranger && strangers->tallies[tally_of(stranger)] < most)
        stranger = TAILQ_NEXT(stranger, link);
    return stranger;
}
