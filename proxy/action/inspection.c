#include "proxy/action/forge.h"
#include "proxy/action/git.h"
#include "proxy/action/graphql.h"
#include "proxy/action/inspector.h"
#include "proxy/action/mcp.h"
#include "proxy/action/model_request.h"
#include "proxy/action/route.h"

/* The first tells the last two whether a WebSocket's messages will be read. */
static const struct inspector *const inspectors[] = {
    &model_inspector, &git_inspector, &forge_inspector, &graphql_inspector, &mcp_inspector,
};

_Static_assert(COUNT_OF(inspectors) <= INSPECTORS_MAX, "each inspector may be open");

static bool names_odd_charset(struct slice parameters)
{
    static const char *const usual[] = {"utf-8",      "\"utf-8\"",  "utf8",   "us-ascii",
                                        "iso-8859-1", "iso_8859_1", "latin1", NULL};
    while (parameters.length) {
        struct slice value = slice_cut(&parameters, ';');
        if (slice_starts_with_nocase(slice_trim(slice_cut(&value, '=')), SLICE("charset")) &&
            !slice_is_among_nocase(slice_trim(value), usual))
            return true;
    }
    return false;
}

static void read_type(struct inspector_input *input)
{
    const struct http_head *head = input->request->head;
    size_t count = 0;
    for (size_t i = 0; i < head->field_count; i++) {
        if (!slice_equal_nocase(head->fields[i].name, SLICE("Content-Type")))
            continue;
        struct slice parameters = head->fields[i].value;
        struct slice type = slice_trim(slice_cut(&parameters, ';'));
        if (!count++)
            input->type = type;
        input->type_is_doubtful |=
            count > 1 || slice_contains(type, SLICE(",")) || names_odd_charset(parameters);
    }
}

/* Only GraphQL acts by a mere GET. Escapes could hide its words, so a rule has any query read. */
static bool may_act(const struct inspected *request)
{
    return request->form != INSPECTED_REQUEST || request->has_body || request->methods.overrides ||
           !methods_only_reads(request->methods.own) ||
           (slice_contains(request->target, SLICE("?")) &&
            (request->bound & (FAMILY_GRAPHQL | FAMILY_REFS) ||
             slice_contains(request->target, SLICE("query")) ||
             slice_contains(request->target, SLICE("graphql"))));
}

void inspection_start(struct inspection *inspection, const struct inspected *request)
{
    inspection->actions.budget = request->budget;
    if (!may_act(request))
        return;
    struct slice query = request->target;
    SCOPED(path_release)
    struct path path = {.sent = slice_cut(&query, '?'),
                        .overridden =
                            request->replaces_path || slice_contains(request->target, SLICE("#"))};
    char usual[ROUTE_USUAL_MAX];
    struct inspector_input input = {request,
                                    .route = route_find_usual(path.sent, usual),
                                    .route_is_doubtful = path.overridden,
                                    .path = &path,
                                    .query = query,
                                    .actions = &inspection->actions,
                                    .call = &inspection->call};
    SCOPED(buffer_release) struct buffer route = BUFFER_UP_TO(path.sent.length + 1);
    if (!input.route.length) {
        route_find(&route, path.sent);
        inspection->actions.failed |= route.failed;
        input.route = buffer_view(&route);
        input.route_is_doubtful = path_is_ambiguous(&path);
    }
    read_type(&input);
    for (size_t i = 0; i < COUNT_OF(inspectors); i++) {
        void *state = inspectors[i]->open(&input);
        if (state)
            inspection->open[inspection->open_count++] =
                (struct open_inspector){inspectors[i], state, .is_reading = true};
    }
    if (!request->has_body)
        inspection_finish(inspection);
}

void inspection_release(struct inspection *inspection)
{
    for (size_t i = 0; i < inspection->open_count; i++)
        inspection->open[i].inspector->close(inspection->open[i].state);
    inspection->open_count = 0;
    inspection->call = (struct model_call){0};
    actions_release(&inspection->actions);
}

unsigned inspection_unread(const struct inspection *inspection)
{
    unsigned families = 0;
    for (size_t i = 0; i < inspection->open_count; i++)
        families |= inspection->open[i].is_reading ? inspection->open[i].inspector->families : 0;
    return families;
}

void inspection_feed(struct inspection *inspection, struct slice bytes)
{
    for (size_t i = 0; bytes.length && i < inspection->open_count; i++) {
        struct open_inspector *open = &inspection->open[i];
        open->is_reading = open->is_reading && open->inspector->feed(open->state, bytes);
    }
}

static void finish(struct inspection *inspection, bool is_whole)
{
    for (size_t i = 0; i < inspection->open_count; i++) {
        struct open_inspector *open = &inspection->open[i];
        if (open->is_reading)
            open->inspector->finish(open->state, is_whole);
        open->is_reading = false;
    }
}

void inspection_finish(struct inspection *inspection)
{
    finish(inspection, true);
}

void inspection_give_up(struct inspection *inspection)
{
    finish(inspection, false);
}

static const struct open_inspector *find_answerer(const struct inspection *inspection)
{
    for (size_t i = 0; i < inspection->open_count; i++) {
        const struct open_inspector *open = &inspection->open[i];
        if (open->inspector->may_answer && open->inspector->may_answer(open->state))
            return open;
    }
    return NULL;
}

bool inspection_may_answer(const struct inspection *inspection)
{
    return find_answerer(inspection) != NULL;
}

const char *inspection_answer(const struct inspection *inspection, struct slice explanation,
                              struct buffer *body)
{
    const struct open_inspector *open = find_answerer(inspection);
    return open ? open->inspector->answer(open->state, explanation, body) : NULL;
}
