/* What an operator gives or keeps: presets, policies, .env, CAs, records, backups, arguments. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "ca/root.h"
#include "proxy/admin/internal.h"
#include "proxy/admin/policy_file.h"
#include "proxy/audit/files/prune_note.h"
#include "proxy/audit/files/query.h"
#include "proxy/audit/files/retention.h"
#include "proxy/audit/files/summary.h"
#include "proxy/audit/files/sums.h"
#include "proxy/audit/files/verify.h"
#include "proxy/audit/json.h"
#include "proxy/audit/line.h"
#include "proxy/base/file.h"
#include "proxy/base/pem.h"
#include "proxy/cli/commands.h"
#include "proxy/policy/model/record.h"
#include "proxy/policy/snapshot/snapshot.h"
#include "proxy/preset/preset.h"
#include "proxy/preset/secret_guess.h"
#include "proxy/sandbox/file_masks.h"
#include "proxy/sandbox/git_config.h"
#include "proxy/sandbox/redact.h"
#include "proxy/store/backup.h"
#include "proxy/store/dump.h"
#include "proxy/store/load.h"
#include "proxy/store/records.h"
#include "tests/fuzz/support/bait.h"
#include "tests/fuzz/support/scratch_home.h"
#include "tokenizer/credential/mistake.h"

enum {
    ARGUMENTS_MAX = 32
};

static struct error error;

static void presets(struct slice input)
{
    SCOPED(preset_release) struct preset preset = {0};
    if (!preset_parse(input, &preset, &error))
        return;
    REQUIRE(preset.rule_count <= PRESET_ITEMS_MAX);
    struct pattern pattern;
    for (size_t i = 0; i < preset.rule_count; i++)
        REQUIRE(pattern_parse(slice_of(preset.rules[i].pattern), PATTERN_ALLOW, &pattern, &error));
}

static int make_file(struct slice content)
{
    int fd = memfd_create("input", 0);
    REQUIRE(pwrite(fd, content.data, content.length, 0) == (ssize_t)content.length);
    return fd;
}

static void check_guarded(void *context, struct slice value)
{
    (void)context;
    REQUIRE(value.length >= SECRET_LENGTH_MIN && value.length <= SECRET_LENGTH_MAX);
}

/* The entries make up the file again, and no error quotes it. */
static void dotenv(struct slice input)
{
    FUZZ_TEXT(text);
    SCOPED(file_close) int fd = make_file(input);
    if (!text_file_read(fd, "input", &text, &error))
        return;
    struct slice file = buffer_view(&text);
    REQUIRE(!slice_contains(file, SLICE("\r")) && !slice_contains(file, SLICE("\0")));
    FUZZ_TEXT(again);
    for (struct dotenv_reader reader = {file, 1}; reader.rest.length;) {
        struct dotenv_entry entry;
        if (!dotenv_read(&reader, &entry, &error)) {
            REQUIRE(!bait_key_is_in(slice_of(error.text)));
            return;
        }
        REQUIRE(entry.line == text_file_line(file, buffer_length(&again)));
        buffer_printf(&again, "%.*s%.*s%.*s\n", SLICE_ARGS(entry.lead), SLICE_ARGS(entry.written),
                      SLICE_ARGS(entry.tail));
        (void)dotenv_ambiguity(&entry);
        (void)mistake_find(entry.value, ~0U);
        (void)secret_guess_by_setting(entry.name, entry.value);
        (void)secret_guess_by_text(entry.value);
        (void)guarding_of_setting(&entry, false, check_guarded, NULL);
        (void)guarding_of_text(entry.tail, check_guarded, NULL);
    }
    REQUIRE(slice_starts_with(buffer_view(&again), file));
}

/* Whatever a command has left in a dotenv file, masking moves no byte and no line. */
static void masked_dotenv(struct slice input)
{
    static struct snapshot *snapshot;
    snapshot = snapshot ? snapshot : snapshot_load(scratch_home(), NULL, &error);
    FUZZ_TEXT(text);
    buffer_append(&text, input);
    REQUIRE(redact_dotenv(snapshot, &(struct preset_list){0}, ".env", &text) != REDACTION_FAILED);
    struct slice masked = buffer_view(&text);
    REQUIRE(masked.length == input.length);
    for (size_t i = 0; i < input.length; i++)
        REQUIRE((masked.data[i] == '\n') == (input.data[i] == '\n'));

    /* Nor does it in any other file, and git's configuration can only grow shorter. */
    FUZZ_TEXT(other);
    buffer_append(&other, input);
    REQUIRE(file_credentials_mask(snapshot, &(struct text_list){0}, &other) != REDACTION_FAILED);
    REQUIRE(buffer_length(&other) == input.length);
    const struct setting_filter filter = {snapshot, {.preset_list = &(struct preset_list){0}}};
    REQUIRE(file_credentials_drop_logins(&filter, &other) != REDACTION_FAILED);
    REQUIRE(buffer_length(&other) <= input.length);
}

/* Each setting lies within the text, after the one before, and reads the same once written again.
 */
static void git_settings(struct slice input)
{
    const char *reached = input.data;
    SCOPED(git_config_release) struct git_config config = git_config_start(input);
    while (git_config_next(&config)) {
        REQUIRE(config.written.data >= reached && config.written.length);
        reached = config.written.data + config.written.length;
        REQUIRE(reached <= input.data + input.length);
        (void)git_config_risk(&config);
        struct slice name = buffer_view(&config.name);
        if (name.data[0] == '.' || slice_contains(name, SLICE("=")))
            continue;
        FUZZ_TEXT(pair);
        FUZZ_TEXT(text);
        git_config_append_pair(&config, &pair);
        git_config_append(&text, buffer_view(&pair));
        SCOPED(git_config_release) struct git_config again = git_config_start(buffer_view(&text));
        REQUIRE(git_config_next(&again) && slice_equal(buffer_view(&again.name), name) &&
                slice_equal(buffer_view(&again.value), buffer_view(&config.value)));
    }
}

static void require_export(const struct ca_root *root)
{
    SCOPED(ca_bytes_release) struct ca_bytes bytes = {0};
    const char *problem = NULL;
    REQUIRE(ca_root_export(root, &bytes));
    SCOPED(ca_root_free) struct ca_root *again = ca_root_import(bytes.data, bytes.length, &problem);
    REQUIRE(again);
}

/* As PEM, and as it is stored. A CA that was taken can be stored and read back. */
static void authorities(struct slice input)
{
    char problem[CA_PROBLEM_SIZE];
    const char *phrase = NULL;
    SCOPED(pem_release) struct pem pem = {0};
    bool is_given = pem_read(&pem, input, &error) && pem_require_certificate(&pem, &error) &&
                    pem_require_key(&pem, &error);
    SCOPED(ca_root_free)
    struct ca_root *root = is_given ? ca_import(pem.certificates, pem.key, time(NULL), problem)
                                    : ca_root_import(input.data, input.length, &phrase);
    if (root)
        require_export(root);
}

/* It is never committed. */
static struct store_txn *begin(void)
{
    struct store_txn *txn = store_begin(home_store(scratch_home()), STORE_WRITE, &error);
    REQUIRE(txn);
    return txn;
}

/* As admin_apply does, but within a transaction that is never committed. */
static bool apply(const cJSON *document, struct store_txn *txn)
{
    SCOPED(admin_result_release) struct admin_result result = {0};
    struct admin_error cause;
    SCOPED(batch_clear)
    struct batch batch = {.txn = txn, .now_ms = 1, .result = &result, .error = &cause};
    const struct admin_op op = {ADMIN_APPLY_POLICY, .document = document};
    return (stage_policy(&batch, &op) && batch_check(&batch) && report_policy(&batch) &&
            batch_write(&batch)) ||
           error_set(&error, "%s", cause.text.text);
}

/* A policy that is taken can be served, and applying its export changes nothing. */
static void policies(struct slice input)
{
    SCOPED(file_close) int fd = make_file(input);
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(POLICY_FILE_MAX);
    if (lseek(fd, 0, SEEK_SET) || !text_file_read(fd, "policy", &text, &error))
        return;
    SCOPED(json_free) cJSON *document = policy_read(&text, "policy", &error);
    if (!document)
        return;
    SCOPED(store_abort) struct store_txn *txn = begin();
    scratch_add_secrets(txn, &(struct scratch_secret){"key", .hosts = "api.test"}, 1);
    if (!apply(document, txn))
        return;
    SCOPED(snapshot_release) struct snapshot *snapshot = snapshot_preview(txn, &error);
    SUCCEED(snapshot, &error);
    SCOPED(json_free) cJSON *exported = policy_export(txn, &error);
    SUCCEED(exported && apply(exported, txn), &error);
    SCOPED(json_free) cJSON *again = policy_export(txn, &error);
    REQUIRE(cJSON_Compare(exported, again, true));
}

static void rewrite(const struct record_type *type, struct store_txn *txn, struct buffer *out)
{
    struct record_array array = {0};
    struct slice text;
    REQUIRE(record_load_all(type, txn, &array, &error) && array.count == 1);
    REQUIRE(record_write(type, txn, array.items, &error));
    REQUIRE(store_get(txn, record_table(type), SLICE("a"), &text, &error));
    buffer_append(out, text);
    record_release_all(type, &array);
}

/* A digit for the type, then the record named "a". What is read is written back with no loss. */
static void records(struct slice input)
{
    const struct record_type *const types[] = {&secret_record_type, &agent_record_type,
                                               &rule_record_type, &capture_record_type};
    if (!input.length)
        return;
    const struct record_type *type = types[(unsigned char)input.data[0] % COUNT_OF(types)];
    SCOPED(store_abort) struct store_txn *txn = begin();
    REQUIRE(store_put(txn, record_table(type), SLICE("a"), slice_drop(input, 1), &error));
    struct record_array array = {0};
    bool readable = record_load_all(type, txn, &array, &error);
    record_release_all(type, &array);
    struct snapshot *snapshot = snapshot_preview(txn, &error);
    REQUIRE(readable || !snapshot);
    snapshot_release(&snapshot);
    if (!readable)
        return;
    FUZZ_TEXT(first);
    FUZZ_TEXT(second);
    rewrite(type, txn, &first);
    rewrite(type, txn, &second);
    REQUIRE_SAME(&first, &second);
}

/* No input has the digest that a backup needs, so its lines are also loaded without that check. */
static void backups(struct slice input)
{
    REQUIRE(!backup_open(input, home_key_path(scratch_home()), &error));
    for (uint64_t format = STORE_FORMAT - 1; format <= STORE_FORMAT; format++) {
        SCOPED(store_abort) struct store_txn *txn = begin();
        FUZZ_TEXT(lines);
        if (dump_load(txn, &(struct dump){input, format, store_key(txn)}, DUMP_POLICY, &error))
            REQUIRE(dump_write(txn, DUMP_POLICY, &lines, &error));
    }
}

/* A line's key is damaged just if the line is, and has all that sums read but the amounts. */
static void require_faithful_key(struct slice line)
{
    static const char *const MEMBERS[] = {
        "kind", "agent",  "method", "scheme",  "host",     "port",    "verdict", "reason",
        "rule", "status", "run",    "secrets", "findings", "actions", "count",   "reasons"};
    FUZZ_TEXT(key);
    struct audit_amounts amounts;
    audit_split_line(line, &key, &amounts);
    SCOPED(json_free) cJSON *whole = cJSON_ParseWithLength(line.data, line.length);
    SCOPED(json_free) cJSON *part = cJSON_ParseWithLength(buffer_bytes(&key), buffer_length(&key));
    const struct audit_amounts expected = audit_amounts_of(whole);
    REQUIRE(!whole == !part && memcmp(&amounts, &expected, sizeof amounts) == 0);
    REQUIRE(audit_amounts_of(part).tokens.calls == amounts.tokens.calls);
    for (size_t i = 0; i < COUNT_OF(MEMBERS); i++) {
        FUZZ_TEXT(in_whole);
        FUZZ_TEXT(in_part);
        json_tree(&(struct json_writer){.out = &in_whole}, NULL,
                  cJSON_GetObjectItemCaseSensitive(whole, MEMBERS[i]));
        json_tree(&(struct json_writer){.out = &in_part}, NULL,
                  cJSON_GetObjectItemCaseSensitive(part, MEMBERS[i]));
        REQUIRE_SAME(&in_whole, &in_part);
    }
}

/* An audit file. */
static void summaries(struct slice input)
{
    static struct audit_summarizer *summarizer;
    summarizer = summarizer ? summarizer : audit_summarizer_new(&error);
    SCOPED(audit_source_release)
    struct audit_source source = {.is_open = true, .fd = make_file(input)};
    SCOPED(buffer_release) struct buffer summary = AUDIT_SUMMARY_BUFFER;
    if (!audit_summarize(summarizer, &source, &source.name, 0,
                         (struct audit_grain){0, INT64_MAX, 1000}, &summary, &error))
        return;
    for (const struct audit_part *part = NULL; (part = audit_summary_next(&summary, part));) {
        REQUIRE(fuzz_is_within(audit_part_start(part), buffer_view(&summary)) &&
                fuzz_is_within(audit_part_end(part), buffer_view(&summary)));
    }
}

/* Lines of a filter's name and value, an empty one, and a line of the log. */
static void audit(struct slice input)
{
    FUZZ_TEXT(copy);
    buffer_append(&copy, input);
    char *words = (char *)buffer_string(&copy);
    struct audit_query query = {0};
    struct audit_grouping grouping = {0};
    for (struct slice rest = input, line; (line = slice_cut(&rest, '\n')).length; input = rest) {
        size_t space = slice_find_byte(line, ' ');
        words[space] = words[line.length] = '\0';
        if (!audit_query_set(&query, words, words + space + (space < line.length), &error) &&
            !audit_grouping_add(&grouping, line, &error))
            return;
        words += line.length + (rest.length > 0);
    }
    input = slice_drop(input, 1);
    struct audit_line line;
    struct audit_header header;
    if (audit_line_parse(input, &line))
        REQUIRE(fuzz_is_within(line.hashed, input) && fuzz_is_within(line.signature, input));
    if (audit_header_parse(input, &header, &error))
        REQUIRE(!header.is_newer);
    SCOPED(json_free) cJSON *record = cJSON_ParseWithLength(input.data, input.length);
    if (record)
        (void)audit_query_accepts(&query, record);
    require_faithful_key(input);
}

/* Or the name of an audit file, or the record or the note of a pruning. */
static void checkpoints(struct slice input)
{
    SCOPED(audit_checkpoints_release) struct audit_checkpoints read = {0};
    if (audit_checkpoints_parse(&read, input, &error))
        REQUIRE(strlen(read.key) == AUDIT_KEY_DIGITS);
    struct audit_name name;
    char text[AUDIT_FILE_NAME_SIZE];
    struct slice signature;
    if (audit_note_parse(input, &name, &signature))
        REQUIRE(fuzz_is_within(signature, input));
    else if (!audit_pruning_parse(input, &name) && !audit_name_parse(input, &name))
        return;
    audit_name_format(&name, text);
    struct audit_name again;
    REQUIRE(audit_name_parse(slice_of(text), &again));
    REQUIRE(audit_same_chain(&name, &again) && name.number == again.number);
}

/* Lines of a command's name and its arguments. The command is never run. */
static void arguments(struct slice input)
{
    struct slice name = slice_cut(&input, '\n');
    const struct command *const *row = commands;
    while (*row && !slice_equal(name, slice_of((*row)->name)))
        row++;
    if (!*row)
        return;
    char *words[ARGUMENTS_MAX + 1] = {0};
    size_t count = 0;
    for (; input.length && count < ARGUMENTS_MAX; count++) {
        struct slice word = slice_cut(&input, '\n');
        words[count] = strndup(word.data, word.length);
    }
    struct call call;
    REQUIRE(call_parse(&call, *row, words) ? call.operand_count <= count : call.error.text[0] != 0);
    call_release(&call);
    while (count)
        free(words[--count]);
}

const struct fuzz_parser fuzz_parsers[] = {
    {'k', checkpoints},
    {'-', arguments},
    {'p', presets},
    {'y', policies},
    {'e', dotenv},
    {'c', authorities},
    {'r', records},
    {'b', backups},
    {'a', audit},
    {'m', masked_dotenv},
    {'g', git_settings},
    {'s', summaries},
    {0},
};
