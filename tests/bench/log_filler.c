/* log_filler HOME COUNT: writes a day of made-up traffic through the real writer, on a fast clock.
 */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "proxy/audit/files/open.h"
#include "proxy/base/clock.h"

enum {
    DAY_MS = 24 * 60 * 60 * 1000,
    AGENTS = 20,
    HOSTS = 7,
    UNDER_WAY = 64,
    REFUSED_EVERY = 97,
    STREAMS_A_DAY = 144,
    TEXT_SIZE = 64,
};

static atomic_long wall_ms;

/* These two take the places of the real ones when this program is linked. */

int64_t clock_wall_ms(void)
{
    return wall_ms;
}

int64_t clock_steady_ms(void)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

struct trip {
    char id[AUDIT_ID_SIZE], agent[TEXT_SIZE], path[TEXT_SIZE];
    struct destination destination;
    struct audit_request request;
};

static void end(struct audit_writer *writer, struct trip *trip)
{
    trip->request.duration_ms = (uint64_t)(wall_ms - trip->request.time_ms);
    if (trip->request.id)
        audit_end(writer, &trip->request);
}

static bool begin(struct audit_writer *writer, struct trip *trip, uint64_t number)
{
    static const char *const SECRETS[] = {"API_KEY"};
    bool is_refused = number % REFUSED_EVERY == 0;
    audit_new_id(trip->id);
    (void)snprintf(trip->agent, TEXT_SIZE, "agent-%02" PRIu64, number % AGENTS);
    (void)snprintf(trip->path, TEXT_SIZE, "/v1/threads/%" PRIu64 "/messages?limit=20", number);
    trip->destination = (struct destination){.scheme = SCHEME_HTTPS, .port = 443};
    (void)snprintf(trip->destination.host.name, TEXT_SIZE, "api-%" PRIu64 ".test", number % HOSTS);
    trip->request = (struct audit_request){
        .id = trip->id,
        .time_ms = wall_ms,
        .agent = trip->agent,
        .client.port = (uint16_t)(number | 1),
        .method = SLICE("POST"),
        .destination = &trip->destination,
        .path = slice_of(trip->path),
        .protocol = "HTTP/1.1",
        .rule = "secret:API_KEY",
        .secrets = SECRETS,
        .secret_count = 1,
        .verdict = is_refused ? VERDICT_REFUSED : VERDICT_ALLOWED,
        .reason = is_refused ? REASON_SECRET_LEAK : REASON_NONE,
        .status = is_refused ? 403 : 200,
        .bytes_up = number % 4001,
        .bytes_down = number % 90001,
    };
    return ip_parse(SLICE("127.0.0.1"), &trip->request.client.ip) &&
           audit_begin(writer, &trip->request);
}

/* The last trip is a stream, which lasts for ten minutes. */
static bool fill(struct audit_writer *writer, uint64_t count)
{
    static struct trip trips[UNDER_WAY + 1];
    const int64_t start_ms = wall_ms;
    for (uint64_t i = 0; i < count; i++) {
        wall_ms = start_ms + (int64_t)(i * DAY_MS / count);
        struct trip *trip = &trips[i % (count / STREAMS_A_DAY + 1) ? i % UNDER_WAY : UNDER_WAY];
        end(writer, trip);
        if (!begin(writer, trip, i))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(trips); i++)
        end(writer, &trips[i]);
    return true;
}

int main(int argc, char **argv)
{
    struct error error = {"usage: log_filler HOME COUNT"};
    uint64_t count = 0;
    wall_ms = time(NULL) * 1000 - DAY_MS;
    bool is_usable = argc == 3 && slice_to_number(slice_of(argv[2]), UINT32_MAX, &count);
    SCOPED(home_close) struct home *home = is_usable ? home_open(argv[1], &error) : NULL;
    SCOPED(audit_close) struct audit_writer *writer = home ? audit_open(home, &error) : NULL;
    if (writer && fill(writer, count))
        return 0;
    (void)fprintf(stderr, "%s\n", writer ? "the log cannot be written" : error.text);
    return 1;
}
