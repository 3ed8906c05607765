#include "tests/unit/support/inspection.h"

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "proxy/policy/eval/override.h"

enum {
    FIELDS_MAX = 16,
    TEXT_MAX = 4 << 20,
    RANDOM_RUNS = 4,
};

static struct slice body_of(struct sample sample)
{
    return sample.length ? (struct slice){sample.body, sample.length} : slice_of(sample.body);
}

static struct http_head *make_head(struct sample sample, struct destination *destination)
{
    struct http_head *head = http_head_new(SLICE(""), FIELDS_MAX);
    assert_non_null(head);
    bool is_whole = sample.url[0] != '/';
    struct slice authority;
    assert_true(url_parse(slice_of(is_whole ? sample.url : "https://example.com"), destination,
                          &authority, &head->target));
    if (!is_whole)
        head->target = slice_of(sample.url);
    head->method = slice_of(sample.method ? sample.method : "POST");
    head->body = sample.body ? HTTP_BODY_STREAMED : HTTP_BODY_NONE;
    for (struct slice rest = slice_of(sample.headers); rest.length;) {
        struct slice value = slice_cut(&rest, '\n');
        struct slice name = slice_cut(&value, ':');
        assert_true(http_add(head, name, slice_trim(value)));
    }
    return head;
}

void sample_start(struct sample_run *run, struct sample sample)
{
    *run = (struct sample_run){.budget.limit = 64 << 20};
    run->head = make_head(sample, &run->destination);
    struct swap_message message = {.target = run->head->target,
                                   .fields = run->head->fields,
                                   .field_count = run->head->field_count};
    struct inspected request = {.form = sample.form,
                                .head = run->head,
                                .target = run->head->target,
                                .destination = &run->destination,
                                .methods = override_find_methods(run->head->method, &message),
                                .replaces_path = override_replaces_path(&message),
                                .has_body = sample.body != NULL,
                                .is_coded = sample.is_coded,
                                .start = sample.has_start ? body_of(sample) : SLICE(""),
                                .bound = sample.bound,
                                .budget = &run->budget};
    request.methods.sends_content =
        methods_only_reads(run->head->method) && (sample.body || sample.form != INSPECTED_REQUEST);
    inspection_start(&run->inspection, &request);
}

static void inspect_in_pieces(struct sample_run *run, struct sample sample, size_t piece_max,
                              unsigned seed)
{
    sample_start(run, sample);
    for (struct slice rest = body_of(sample); rest.length;) {
        size_t size = seed ? 1 + (size_t)rand_r(&seed) % piece_max : piece_max;
        inspection_feed(&run->inspection, slice_take(rest, size));
        rest = slice_drop(rest, size);
    }
    (sample.gives_up ? inspection_give_up : inspection_finish)(&run->inspection);
    assert_false(run->inspection.actions.failed);
}

void sample_inspect(struct sample_run *run, struct sample sample)
{
    inspect_in_pieces(run, sample, SIZE_MAX, 0);
}

void sample_release(struct sample_run *run)
{
    inspection_release(&run->inspection);
    http_head_free(&run->head);
    assert_int_equal(run->budget.used, 0);
}

const char *sample_actions(const struct sample_run *run)
{
    static struct buffer text = {.limit = TEXT_MAX};
    buffer_clear(&text);
    for (size_t i = 0; i < run->inspection.actions.count; i++)
        buffer_printf(&text, "%s%s", i ? " " : "", run->inspection.actions.items[i].text);
    assert_false(text.failed);
    return buffer_string(&text);
}

static void describe(struct buffer *out, const struct inspection *inspection)
{
    for (size_t i = 0; i < inspection->actions.count; i++) {
        const struct action *action = &inspection->actions.items[i];
        buffer_printf(out, "%s %s %d\n", action->text, action->url ? action->url : "", action->use);
    }
    const struct model_call *call = &inspection->call;
    buffer_printf(out, "%d %d %d %" PRIu64 " %" PRIu64 " %" PRIu32, call->is_call, call->has_turns,
                  call->is_uncountable, call->input, call->output_max, call->stream_hash);
    assert_false(out->failed);
}

static void expect_text(struct sample sample, const char *found, const char *wanted)
{
    if (strcmp(found, wanted) != 0)
        fail_msg("%s %s\n%.*s\ngives \"%s\", not \"%s\"", sample.method ? sample.method : "POST",
                 sample.url, SLICE_ARGS(slice_take(body_of(sample), 400)), found, wanted);
}

void sample_expect(struct sample sample, const char *actions)
{
    struct sample_run run;
    SCOPED(buffer_release) struct buffer whole = BUFFER_UP_TO(TEXT_MAX);
    sample_inspect(&run, sample);
    expect_text(sample, sample_actions(&run), actions);
    describe(&whole, &run.inspection);
    sample_release(&run);

    for (unsigned seed = 0; seed <= RANDOM_RUNS; seed++) {
        SCOPED(buffer_release) struct buffer cut = BUFFER_UP_TO(TEXT_MAX);
        inspect_in_pieces(&run, sample, (size_t)1 << 2 * seed, seed);
        describe(&cut, &run.inspection);
        expect_text(sample, buffer_string(&cut), buffer_string(&whole));
        sample_release(&run);
    }
}
