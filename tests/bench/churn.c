/*
 * Adds and removes agents in the default home at a steady rate, through the admin layer. Commands
 * would spend most of a small machine on starting. It removes the agents that populate.c added.
 */
#include <err.h>
#include <stdio.h>
#include <unistd.h>

#include "proxy/admin/admin.h"
#include "proxy/base/clock.h"

enum {
    NAME_SIZE = 64
};

static void apply(const struct home *home, struct admin_op op)
{
    const struct actor actor = actor_of_process();
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error error;
    if (!admin_apply(&(struct admin){.home = home}, &actor, &op, 1, false, &result, &error))
        errx(1, "%s", error.text.text);
}

static void replace_agent(const struct home *home, uint64_t number)
{
    char name[NAME_SIZE];
    struct error error = {"out of memory"};
    SCOPED(agent_record_release) struct agent_record agent = {0};
    (void)snprintf(name, sizeof name, "new%ju", (uintmax_t)number);
    if (!agent_record_init(&agent, name, clock_wall_ms(), &error) ||
        !text_list_append(&agent.secrets, "other0"))
        errx(1, "%s", error.text);
    apply(home, (struct admin_op){ADMIN_ADD, &agent_record_type, .record = &agent.record});
    (void)snprintf(name, sizeof name, "more%ju", (uintmax_t)number);
    apply(home, (struct admin_op){ADMIN_REMOVE, &agent_record_type, .name = name});
}

int main(int count, char **arguments)
{
    uint64_t rate = 0;
    uint64_t seconds = 0;
    if (count != 3 || !slice_to_number(slice_of(arguments[1]), UINT16_MAX, &rate) ||
        !slice_to_number(slice_of(arguments[2]), UINT16_MAX, &seconds))
        errx(2, "usage: churn PER_SECOND SECONDS");
    struct error error;
    SCOPED(home_close) struct home *home = home_open(NULL, &error);
    if (!home)
        errx(1, "%s", error.text);
    int64_t began_ms = clock_steady_ms();
    for (uint64_t number = 0; number < rate * seconds; number++) {
        int64_t early_ms = began_ms + (int64_t)(number * 1000 / rate) - clock_steady_ms();
        if (early_ms > 0)
            usleep((useconds_t)early_ms * 1000);
        replace_agent(home, number);
    }
    return 0;
}
