/* The table of processors, and `multi_processor`, which is a list of them. */
#include <stdio.h>

#include "proxy/policy/sealed/opened.h"
#include "tokenizer/base/json_locate.h"

enum {
    NESTING_MAX = 4
};

static const struct processor *const processors[] = {
    &inject_processor,      &hmac_processor,  &body_processor, &oauth2_processor,
    &oauth2_body_processor, &sigv4_processor, &jwt_processor,  &client_credentials_processor,
    &github_app_processor,
};

static void add_step(struct reading *reading, const struct processor *processor,
                     struct slice holder, struct slice id)
{
    struct sealed *sealed = reading->sealed;
    if (sealed->step_count == STEPS_MAX) {
        reading_fail(reading, REASON_BAD_REQUEST, "a request can have at most %d processors",
                     STEPS_MAX);
        return;
    }
    struct step *step = &sealed->steps[sealed->step_count++];
    (void)snprintf(step->name, sizeof step->name, "sealed:%.*s/%s", SLICE_ARGS(id),
                   processor->name);
    processor->read(reading, json_member(holder, processor->name), step);
}

/* NESTING_MAX bounds the recursion. */
static void read_holder(struct reading *reading, struct slice holder, struct slice id,
                        unsigned depth)
{
    struct slice list = reading_container(reading, holder, "multi_processor", '[');
    size_t count = list.length > 0;
    const struct processor *found = NULL;
    for (size_t i = 0; i < COUNT_OF(processors); i++) {
        if (reading_container(reading, holder, processors[i]->name, '{').length) {
            found = processors[i];
            count++;
        }
    }
    if (count != 1)
        reading_fail(reading, REASON_SEALED_INVALID,
                     "it needs exactly one processor, such as inject_processor");
    else if (found)
        add_step(reading, found, holder, id);
    else if (depth == NESTING_MAX)
        reading_fail(reading, REASON_SEALED_INVALID, "multi_processor is nested too deeply");
    for (struct slice item; !reading->problem->reason && json_next_element(&list, &item);)
        read_holder(reading, item, id, depth + 1);
}

void processors_read(struct reading *reading, struct slice id)
{
    size_t before = reading->sealed->step_count;
    read_holder(reading, reading->json, id, 0);
    if (reading->sealed->step_count == before)
        reading_fail(reading, REASON_SEALED_INVALID, "multi_processor is empty");
}
