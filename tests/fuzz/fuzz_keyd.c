/*
 * What a worker or a console that has been taken over could send keyd. No answer may hold a lasting
 * key or the console's token, and the policy must stay as the operator wrote it.
 *
 * An input is one session's messages, between `@@`. Each begins with a byte for its channel. A home
 * serves several inputs, since making one takes longer than they do.
 */
#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

#include "proxy/keyd/session.h"
#include "proxy/store/dump.h"
#include "proxy/store/load.h"
#include "proxy/store/records.h"
#include "tests/fuzz/support/bait.h"
#include "tests/fuzz/support/scratch_home.h"
#include "tokenizer/base/encode.h"

enum {
    STEPS_MAX = 16,
    INPUTS_PER_HOME = 100,
    KEY_SIZE = 32,
    SPELLINGS_MAX = 16,
};

/* seeds/keyd.py has the same names. */
#define CAPTURE_ID "0123456789"
#define ENDPOINT "auth.test/token"

static const struct record_type *const types[] = {&secret_record_type, &agent_record_type,
                                                  &rule_record_type, &capture_record_type};

static struct error error;
static struct keyd keyd;
static struct record_array written[COUNT_OF(types)];
static struct buffer hidden[SPELLINGS_MAX];
static size_t hidden_count;

/* These also take the place of LMDB's calls. No input needs a disk, and each would wait for it. */
int fsync(int fd)
{
    return fd < 0 ? -1 : 0;
}

int fdatasync(int fildes)
{
    return fsync(fildes);
}

static struct buffer *add_hidden(void)
{
    REQUIRE(hidden_count < SPELLINGS_MAX);
    hidden[hidden_count] = BUFFER_UP_TO(4 * (size_t)KEY_SIZE);
    return &hidden[hidden_count++];
}

static void hide(struct slice key)
{
    REQUIRE(key.length == KEY_SIZE);
    buffer_append(add_hidden(), key);
    hex_encode(add_hidden(), key);
    base64_encode(add_hidden(), slice_take(key, KEY_SIZE - KEY_SIZE % 3));
}

static void hide_keys(struct store_txn *txn)
{
    FUZZ_TEXT(text);
    char master[KEY_SIZE];
    SCOPED(file_close) int file = open(home_key_path(scratch_home()), O_RDONLY);
    SUCCEED(file_read(file, "the key", &text, &error), &error);
    REQUIRE(hex_decode((unsigned char *)master, KEY_SIZE, slice_trim_space(buffer_view(&text))));
    hide((struct slice){master, KEY_SIZE});

    struct slice stored;
    SUCCEED(store_get(txn, STORE_KEYS, SLICE(AUDIT_KEY_RECORD), &stored, &error), &error);
    hide(stored);

    /* What comes before the scalar in the DER of a P-256 key (RFC 5915). */
    const struct slice mark = SLICE("\x02\x01\x01\x04\x20");
    SUCCEED(store_get(txn, STORE_KEYS, SLICE("key:ca"), &stored, &error), &error);
    hide(slice_take(slice_drop(stored, slice_find(stored, mark) + mark.length), KEY_SIZE));
}

static void add_capture(struct store_txn *txn)
{
    SCOPED(capture_record_release) struct capture_record capture = {0};
    SUCCEED(capture_record_init(&capture, ENDPOINT, 1, &error), &error);
    SUCCEED(record_set_text(&capture.record.name, CAPTURE_ID, &error), &error);
    scratch_fix_uid(&capture.record);
    REQUIRE(text_list_add(&capture.fields, "/token") && text_list_add(&capture.fields, "/again") &&
            text_list_add(&capture.hosts, "api.test"));
    capture.lifetime_ms = INT64_C(60) * 60 * 1000;
    SUCCEED(record_write(&capture_record_type, txn, &capture.record, &error), &error);
}

/* Nobody has the private key, so no token may make an agent. */
static void add_identity(struct store_txn *txn)
{
    static const char keys[] = "{\"keys\":[{\"kty\":\"EC\",\"crv\":\"P-256\","
                               "\"x\":\"0NFehQqt-jE-lzLE1Axv_hr6DWNuP8M0nlpyRf79uro\","
                               "\"y\":\"t2UIRQe-rzGuw00GyVMR6Lkm11QH4_SOIXHDUTZ7ef0\"}]}";
    SCOPED(identity_record_release) struct identity_record identity = {0};
    REQUIRE(record_init(&identity.record, "ci", 1, &error) &&
            record_set_text(&identity.issuer, "https://issuer.test", &error) &&
            record_set_text(&identity.audience, "coatcheck", &error) &&
            record_set_text(&identity.jwks, keys, &error) &&
            text_list_add(&identity.claims, "sub=job"));
    SUCCEED(record_write(&identity_record_type, txn, &identity.record, &error), &error);
}

static void start_keyd(void)
{
    FUZZ_TEXT(login);
    buffer_printf(&login, "{\"client_id\":\"app\",\"client_secret\":\"%s\"}",
                  bait_make("login").text);
    const struct scratch_secret secrets[] = {
        {"key", .hosts = "api.test", .uses = 50, .token_budget = "2000/s"},
        {"slow", .hosts = "slow.test", .rate = "3/s", .token_budget = "1000000/1h"},
        {"login", "oauth2", "token-url=https://login.test/token", "login.test",
         .value = buffer_string(&login)},
    };
    struct store_txn *txn = store_begin(home_store(scratch_home()), STORE_WRITE, &error);
    SUCCEED(txn, &error);
    scratch_add_secrets(txn, secrets, COUNT_OF(secrets));
    scratch_allow(txn, "auth.test", false);
    add_capture(txn);
    add_identity(txn);
    hide_keys(txn);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        SUCCEED(record_load_all(types[i], txn, &written[i], &error), &error);
    SUCCEED(store_commit(&txn, &error), &error);

    static struct metrics metrics;
    static char *names[] = {"ops.test", "127.0.0.1"};
    static const struct console_place console = {{.port = 1}, true, {names, 1}, {names, 2}};
    const struct keyd_setup setup = {scratch_home(), .metrics = &metrics, .console = &console};
    SUCCEED(keyd_start(&keyd, &setup, &error), &error);
    buffer_append_text(add_hidden(), keyd.link.token);
}

static void stop_keyd(void)
{
    keyd_release(&keyd);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        record_release_all(types[i], &written[i]);
    while (hidden_count)
        buffer_release(&hidden[--hidden_count]);
    scratch_home_discard();
}

/* Traffic may add notes, and tokens to a secret that mints them. */
static bool is_as_written(const struct record_type *type, const struct record *now,
                          const struct record *before)
{
    if (type == &secret_record_type) {
        struct secret_record secret = *(const struct secret_record *)now;
        const struct secret_record *original = (const struct secret_record *)before;
        secret.returned_by = original->returned_by;
        secret.realms = original->realms;
        if (original->kind)
            secret.minted = original->minted;
        return record_same(type, &secret.record, before);
    }
    if (type == &agent_record_type) {
        struct agent_record agent = *(const struct agent_record *)now;
        agent.returned_by = ((const struct agent_record *)before)->returned_by;
        return record_same(type, &agent.record, before);
    }
    return record_same(type, now, before);
}

static bool is_captured(const struct secret_record *secret)
{
    return slice_equal(slice_of(secret->captured.capture), SLICE(CAPTURE_ID)) &&
           slice_equal(slice_of(secret->captured.agent), SLICE("bot")) && !secret->kind &&
           secret->hosts.count == 2 && text_list_has(&secret->hosts, ENDPOINT) &&
           text_list_has(&secret->hosts, "api.test");
}

static void check_records(struct store_txn *txn, const struct record_type *type,
                          struct record_array before)
{
    struct record_array now = {0};
    SUCCEED(record_load_all(type, txn, &now, &error), &error);
    size_t kept = 0;
    for (size_t i = 0; i < now.count; i++) {
        const struct record *record = record_at(type, now, i);
        if (type == &secret_record_type && is_captured((const struct secret_record *)record))
            continue;
        REQUIRE(kept < before.count && is_as_written(type, record, record_at(type, before, kept)));
        kept++;
    }
    REQUIRE(kept == before.count);
    record_release_all(type, &now);
}

static uint64_t generation(void)
{
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(scratch_home()), STORE_READ, &error);
    SUCCEED(txn, &error);
    return store_generation(txn);
}

static void check_policy(void)
{
    SCOPED(snapshot_release)
    struct snapshot *snapshot = snapshot_load(scratch_home(), NULL, &error);
    SUCCEED(snapshot, &error);
    SCOPED(store_abort)
    struct store_txn *txn = store_begin(home_store(scratch_home()), STORE_READ, &error);
    SUCCEED(txn, &error);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        check_records(txn, types[i], written[i]);
}

/*
 * libFuzzer learns what memmem and memcmp look for, and puts that in later inputs. keyd would then
 * store a key that it was sent, as a token, and rightly give it back.
 */
static bool holds_hidden(struct slice text)
{
    for (size_t i = 0; i < hidden_count; i++) {
        struct slice key = buffer_view(&hidden[i]);
        for (size_t at = 0; at + key.length <= text.length; at++) {
            if (text.data[at] == key.data[0] &&
                !sodium_memcmp(text.data + at, key.data, key.length))
                return true;
        }
    }
    return false;
}

/* False if keyd would cut the client off. */
static bool take_step(struct session *session, struct slice step, struct ipc_fds *fds)
{
    FUZZ_TEXT(answer);
    enum ipc_channel channel = (unsigned char)step.data[0] % (IPC_CHANNEL_CONSOLE + 1);
    if (!session_answer(session, channel, slice_drop(step, 1), &answer, fds, &error))
        return false;
    REQUIRE(!holds_hidden(buffer_view(&answer)));
    /* Whatever is handed over can at most be appended to. */
    for (size_t i = 0; i < fds->count; i++) {
        int flags = fcntl(fds->items[i], F_GETFL);
        REQUIRE(flags >= 0 && ((flags & O_ACCMODE) == O_RDONLY || flags & O_APPEND));
    }
    return true;
}

static void converse(struct slice script, const struct overlay *overlay)
{
    static unsigned inputs;
    if (inputs && inputs % INPUTS_PER_HOME == 0)
        stop_keyd();
    if (inputs++ % INPUTS_PER_HOME == 0)
        start_keyd();
    keyd.setup.overlay = overlay;
    uint64_t first_generation = generation();
    struct session *session = session_new(&keyd);
    REQUIRE(session);
    /* They stay open, since some hold the locks of renewals and approvals. */
    struct ipc_fds fds[STEPS_MAX] = {0};
    for (size_t i = 0; i < STEPS_MAX && script.length; i++) {
        struct slice step = slice_take(script, slice_find(script, SLICE("@@")));
        script = slice_drop(script, step.length + 2);
        if (step.length && !take_step(session, step, &fds[i]))
            break;
    }
    session_free(&session);
    for (size_t i = 0; i < STEPS_MAX; i++)
        ipc_fds_close(&fds[i]);
    if (generation() != first_generation)
        check_policy();
}

static void under_serve(struct slice script)
{
    static const struct overlay overlay;
    converse(script, &overlay);
}

static void under_run(struct slice script)
{
    static const struct overlay overlay = {.agent = "bot"};
    converse(script, &overlay);
}

const struct fuzz_parser fuzz_parsers[] = {{'s', under_serve}, {'r', under_run}, {0}};
