#include "tests/fuzz/support/scratch_home.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "proxy/store/records.h"
#include "tests/fuzz/support/bait.h"
#include "tokenizer/base/encode.h"

static struct error error;
static struct home *home;

struct home *scratch_home(void)
{
    if (home)
        return home;
    FUZZ_TEXT(path);
    const char *folder = getenv("TMPDIR");
    buffer_printf(&path, "%s/coatcheck-fuzz-XXXXXX", folder ? folder : "/tmp");
    REQUIRE(mkdtemp((char *)buffer_string(&path)));
    buffer_append_text(&path, "/home");
    home = home_open(buffer_string(&path), &error);
    SUCCEED(home, &error);
    return home;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
    (void)status, (void)type, (void)place;
    return remove(path);
}

void scratch_home_discard(void)
{
    FUZZ_TEXT(folder);
    buffer_append_text(&folder, home_path(home));
    buffer_truncate(&folder, buffer_length(&folder) - SLICE("/home").length);
    home_close(&home);
    REQUIRE(nftw(buffer_string(&folder), remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0);
}

void scratch_fix_uid(struct record *record)
{
    const struct bait bait = bait_make(record->name);
    FUZZ_TEXT(digits);
    hex_encode(&digits, slice_take(slice_of(bait.text), RECORD_UID_SIZE / 2));
    REQUIRE(slice_to_string(buffer_view(&digits), record->uid, sizeof record->uid));
}

static void fill(struct text_list *list, const char *words)
{
    for (struct slice rest = slice_of(words); rest.length;) {
        char word[256];
        REQUIRE(slice_to_string(slice_cut(&rest, ' '), word, sizeof word));
        REQUIRE(text_list_add(list, word));
    }
}

static void add_secret(struct store_txn *txn, const struct scratch_secret *wanted)
{
    const struct bait bait = bait_make(wanted->name);
    SCOPED(secret_free)
    struct secret *value = secret_new(slice_of(wanted->value ? wanted->value : bait.text));
    SCOPED(secret_record_release) struct secret_record secret = {0};
    SUCCEED(secret_record_init(&secret, wanted->name, wanted->kind, value, 1, &error), &error);
    scratch_fix_uid(&secret.record);
    SUCCEED(record_set_text(&secret.rate, wanted->rate, &error), &error);
    SUCCEED(record_set_text(&secret.token_budget, wanted->token_budget, &error), &error);
    secret.uses = wanted->uses;
    fill(&secret.kind_options, wanted->options);
    fill(&secret.hosts, wanted->hosts);
    fill(&secret.slots, wanted->slots);
    fill(&secret.actions, wanted->actions);
    FUZZ_TEXT(label);
    buffer_printf(&label, "placeholder of %s", wanted->name);
    SUCCEED(record_set_text(&secret.placeholder, bait_make(buffer_string(&label)).text, &error),
            &error);
    SUCCEED(record_write(&secret_record_type, txn, &secret.record, &error), &error);
}

void scratch_add_secrets(struct store_txn *txn, const struct scratch_secret *secrets, size_t count)
{
    SCOPED(agent_record_release) struct agent_record agent = {0};
    SUCCEED(agent_record_init(&agent, "bot", 1, &error), &error);
    scratch_fix_uid(&agent.record);
    agent.records_steps = true;
    for (size_t i = 0; i < count; i++) {
        add_secret(txn, &secrets[i]);
        REQUIRE(text_list_add(&agent.secrets, secrets[i].name));
    }
    SUCCEED(record_write(&agent_record_type, txn, &agent.record, &error), &error);
}

void scratch_allow(struct store_txn *txn, const char *pattern, bool mask_leaks)
{
    SCOPED(rule_record_release) struct rule_record rule = {0};
    SUCCEED(rule_record_init(&rule, RULE_ALLOW, pattern, 1, &error), &error);
    rule.mask_leaks = mask_leaks;
    SUCCEED(record_write(&rule_record_type, txn, &rule.record, &error), &error);
}
