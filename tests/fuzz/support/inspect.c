#include "tests/fuzz/support/inspect.h"

#include <inttypes.h>

#include "proxy/base/text.h"
#include "proxy/policy/eval/override.h"

enum {
    FIELDS_MAX = 16,
    FLAGS_BOUND = 31,
    FLAG_MESSAGE = 32,
    FLAG_GIVES_UP = 64,
    FLAG_HAS_START = 128,
};

static void describe(struct buffer *out, const struct inspection *inspection)
{
    REQUIRE(!inspection->actions.failed);
    /* Inspectors take turns with each piece, so only the order within a kind is fixed. */
    for (enum action_kind kind = 0; kind < ACTION_KINDS; kind++) {
        for (size_t i = 0; i < inspection->actions.count; i++) {
            const struct action *action = &inspection->actions.items[i];
            REQUIRE(action_name(action).length && text_is_printable(slice_of(action->text)));
            if (action->kind == kind)
                buffer_printf(out, "%s %s %d\n", action->text, action->url ? action->url : "",
                              action->use);
        }
    }
    const struct model_call *call = &inspection->call;
    buffer_printf(out, "%d %d %d %" PRIu64 " %" PRIu64 " %" PRIu32 "\n", call->is_call,
                  call->has_turns, call->is_uncountable, call->input, call->output_max,
                  call->stream_hash);
    FUZZ_TEXT(answer);
    if (inspection_answer(inspection, SLICE("it is \"refused\""), &answer))
        buffer_append(out, buffer_view(&answer));
}

static void inspect(struct inspected request, struct slice body, bool gives_up, fuzz_cutter *cut,
                    struct buffer *out)
{
    struct budget budget = {.limit = 64 << 20};
    struct inspection inspection = {0};
    request.budget = &budget;
    inspection_start(&inspection, &request);
    while (body.length)
        inspection_feed(&inspection, cut(&body));
    (gives_up ? inspection_give_up : inspection_finish)(&inspection);
    describe(out, &inspection);
    inspection_release(&inspection);
    REQUIRE(budget.used == 0);
}

/* Leaves `rest` at the body. */
static bool read_head(struct slice *rest, struct http_head *head, struct destination *destination)
{
    struct slice url = slice_cut(rest, '\n');
    struct slice authority;
    head->method = slice_cut(&url, ' ');
    if (!http_is_token(head->method) || !url_parse(url, destination, &authority, &head->target) ||
        !slice_starts_with(head->target, SLICE("/")))
        return false;
    for (struct slice value; (value = slice_cut(rest, '\n')).length;) {
        struct slice name = slice_cut(&value, ':');
        if (!http_add(head, name, slice_trim(value)))
            return false;
    }
    head->body = rest->length ? HTTP_BODY_STREAMED : HTTP_BODY_NONE;
    return true;
}

void fuzz_inspect(struct slice input)
{
    SCOPED(http_head_free) struct http_head *head = http_head_new(SLICE(""), FIELDS_MAX);
    REQUIRE(head);
    struct destination destination;
    struct slice body = slice_drop(input, 1);
    if (!read_head(&body, head, &destination))
        return;
    unsigned flags = (unsigned char)input.data[0];
    struct swap_message message = {
        .target = head->target, .fields = head->fields, .field_count = head->field_count};
    struct inspected request = {.form =
                                    flags & FLAG_MESSAGE ? INSPECTED_MESSAGE : INSPECTED_REQUEST,
                                .head = head,
                                .target = head->target,
                                .destination = &destination,
                                .methods = override_find_methods(head->method, &message),
                                .replaces_path = override_replaces_path(&message),
                                .has_body = body.length > 0,
                                .start = flags & FLAG_HAS_START ? body : SLICE(""),
                                .bound = flags & FLAGS_BOUND};
    request.methods.sends_content = methods_only_reads(head->method) && body.length;
    FUZZ_TEXT(whole);
    FUZZ_TEXT(cut);
    inspect(request, body, flags & FLAG_GIVES_UP, fuzz_cut_whole, &whole);
    inspect(request, body, flags & FLAG_GIVES_UP, fuzz_cut_small, &cut);
    REQUIRE_SAME(&whole, &cut);
}
