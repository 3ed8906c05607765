#include "tests/unit/support/policy.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "proxy/admin/internal.h"
#include "proxy/policy/model/methods.h"
#include "proxy/policy/model/record.h"
#include "tokenizer/base/encode.h"

#define TEXT BUFFER_UP_TO(4 << 20)

struct policy_world world;

int policy_set_up(void **state)
{
    (void)state;
    world = (struct policy_world){
        .folder = "/tmp/coatcheck-policy-XXXXXX", .url = TEXT, .head = TEXT, .body = TEXT};
    if (!mkdtemp(world.folder))
        return -1;
    char path[sizeof world.folder + 8];
    (void)snprintf(path, sizeof path, "%s/home", world.folder);
    world.home = home_open(path, &world.error);
    return world.home ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

int policy_tear_down(void **state)
{
    (void)state;
    store_abort(&world.txn);
    snapshot_release(&world.snapshot);
    home_close(&world.home);
    buffer_release(&world.url);
    buffer_release(&world.head);
    buffer_release(&world.body);
    return nftw(world.folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

struct store_txn *policy_begin(void)
{
    world.txn = store_begin(home_store(world.home), STORE_WRITE, &world.error);
    assert_non_null(world.txn);
    return world.txn;
}

bool policy_finish(bool succeeded)
{
    if (succeeded) {
        assert_true(store_commit(&world.txn, &world.error));
        snapshot_release(&world.snapshot);
    }
    store_abort(&world.txn);
    return succeeded;
}

struct snapshot *policy_snapshot(void)
{
    if (!world.snapshot)
        world.snapshot = snapshot_load(world.home, NULL, &world.error);
    if (!world.snapshot)
        fail_msg("%s", world.error.text);
    return world.snapshot;
}

bool policy_change(const struct record_type *type, struct store_txn *txn, const char *name,
                   const struct record *record, struct error *error)
{
    struct admin_error cause;
    SCOPED(batch_clear) struct batch batch = {.txn = txn, .error = &cause};
    return ((record ? batch_put(&batch, type, record) != NULL : batch_remove(&batch, type, name)) &&
            batch_check(&batch) && batch_write(&batch)) ||
           error_set(error, "%s", cause.text.text);
}

static bool fill(struct text_list *list, const char *words)
{
    for (struct slice rest = slice_of(words); rest.length;) {
        char word[256];
        assert_true(slice_to_string(slice_cut(&rest, ' '), word, sizeof word));
        assert_true(text_list_add(list, word));
    }
    return true;
}

bool policy_add_secret(struct secret_spec spec)
{
    char random[41];
    assert_true(record_random_text(random, sizeof random, &world.error));
    SCOPED(secret_free)
    struct secret *value = secret_new(slice_of(spec.value ? spec.value : random));
    SCOPED(secret_record_release) struct secret_record secret = {0};
    if (!secret_record_init(&secret, spec.name, NULL, value, POLICY_NOW, &world.error))
        return false;
    secret.expires_ms = spec.expires_ms;
    secret.allow_private = spec.allow_private;
    secret.mask_leaks = spec.mask_leaks;
    secret.allow_foreign = spec.allow_foreign;
    secret.keep_cookies = spec.keep_cookies;
    secret.guard_only = spec.guard_only;
    return fill(&secret.hosts, spec.hosts) && fill(&secret.slots, spec.slots) &&
           (!spec.methods || methods_parse(&secret.methods, spec.methods, &world.error)) &&
           (!spec.placeholder ||
            record_set_text(&secret.placeholder, spec.placeholder, &world.error)) &&
           policy_finish(secret_record_put(policy_begin(), &secret, &world.error));
}

bool policy_add_agent(struct agent_spec spec)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    if (!agent_record_init(&agent, spec.name, POLICY_NOW, &world.error))
        return false;
    agent.expires_ms = spec.expires_ms;
    agent.keyless = spec.keyless;
    return fill(&agent.secrets, spec.secrets) && fill(&agent.sources, spec.sources) &&
           policy_finish(agent_record_put(policy_begin(), &agent, &world.error));
}

bool policy_add_rule(struct rule_spec spec)
{
    SCOPED(rule_record_release) struct rule_record rule = {0};
    assert_true(rule_record_init(&rule, spec.action, spec.pattern, POLICY_NOW, &world.error));
    rule.allow_private = spec.allow_private;
    rule.mask_leaks = spec.mask_leaks;
    return record_set_text(&rule.agent, spec.agent, &world.error) &&
           (!spec.methods || methods_parse(&rule.methods, spec.methods, &world.error)) &&
           policy_finish(rule_record_put(policy_begin(), &rule, &world.error));
}

static struct slice expand(struct buffer *out, const char *text)
{
    buffer_clear(out);
    for (struct slice rest = slice_of(text); rest.length;) {
        buffer_append(out, slice_cut(&rest, '<'));
        if (!rest.length)
            break;
        const struct secret_record *secret =
            snapshot_secret(policy_snapshot(), slice_cut(&rest, '>'));
        assert_non_null(secret);
        buffer_append_text(out, secret->placeholder);
    }
    return buffer_view(out);
}

static size_t read_fields(const char *lines)
{
    SCOPED(buffer_release) struct buffer plain = TEXT;
    buffer_clear(&world.head);
    for (struct slice rest = expand(&plain, lines); rest.length;) {
        buffer_append(&world.head, slice_cut(&rest, '['));
        if (rest.length)
            base64_encode(&world.head, slice_cut(&rest, ']'));
    }
    size_t count = 0;
    for (struct slice rest = buffer_view(&world.head); rest.length; count++) {
        assert_true(count < POLICY_FIELDS_MAX);
        struct slice line = slice_cut(&rest, '\n');
        world.fields[count].name = slice_cut(&line, ':');
        world.fields[count].value = slice_trim(line);
    }
    return count;
}

enum reason policy_decide(struct request_spec spec)
{
    world.request = (struct policy_request){
        .method = slice_of(spec.method ? spec.method : "GET"),
        .destination = &world.destination,
        .message = {.fields = world.fields,
                    .field_count = read_fields(spec.fields),
                    .body = expand(&world.body, spec.body)},
        .body = spec.body ? BODY_WHOLE : spec.body_state,
    };
    /* url_parse refuses a fragment, which an origin-form target can still bring. */
    struct slice url = expand(&world.url, spec.url);
    struct slice parsed = slice_take(url, slice_find_byte(url, '#'));
    struct slice authority;
    assert_true(url_parse(parsed, &world.destination, &authority, &world.request.message.target));
    world.request.message.target.length += url.length - parsed.length;

    const struct agent *agent =
        snapshot_agent(policy_snapshot(), slice_of(spec.agent ? spec.agent : "bot"));
    assert_non_null(agent);
    decide(world.snapshot, agent, &world.request, POLICY_NOW, &world.decision);
    if (world.decision.refusal.reason) {
        assert_int_equal(world.decision.plan.count, 0);
        assert_true(world.decision.refusal.message[0] && world.decision.refusal.detail[0]);
    }
    return world.decision.refusal.reason;
}

void policy_assert_sent(const char *expected)
{
    SCOPED(swap_release) struct swapped swapped = {0};
    assert_true(swap_apply(&world.decision.plan, &world.request.message, &swapped));
    SCOPED(buffer_release) struct buffer sent = TEXT;
    buffer_append(&sent, swapped.message.target);
    for (size_t i = 0; i < swapped.message.field_count; i++) {
        const struct field *field = &swapped.message.fields[i];
        buffer_printf(&sent, "\n%.*s: %.*s", SLICE_ARGS(field->name), SLICE_ARGS(field->value));
    }
    if (swapped.message.body.length)
        buffer_printf(&sent, "\n%.*s", SLICE_ARGS(swapped.message.body));
    SCOPED(buffer_release) struct buffer wanted = TEXT;
    expand(&wanted, expected);
    assert_string_equal(buffer_string(&sent), buffer_string(&wanted));
}
