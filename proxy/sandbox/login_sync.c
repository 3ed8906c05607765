#include "proxy/sandbox/login_sync.h"

#include <stdio.h>
#include <sys/stat.h>

#include "proxy/base/file.h"
#include "proxy/base/json.h"
#include "proxy/sandbox/paths.h"
#include "proxy/sandbox/redact.h"

#define FOLDER "logins"

enum {
    MEMBER_MAX = 64 * 1024
};

/* Both objects have a key for each member, made of its file and its pointer. Absent is null. */
struct login_sync {
    cJSON *shared; /* the preset's */
    cJSON *last;   /* what this home had after the last time */
    bool shared_has_changed;
    bool shares; /* whether changes to the present file go to other homes */
};

/* An empty text is an empty object. NULL for any other that is no object. */
static cJSON *parse_object(const struct buffer *text)
{
    struct slice bytes = buffer_view(text);
    cJSON *json =
        bytes.length ? cJSON_ParseWithLength(bytes.data, bytes.length) : cJSON_CreateObject();
    if (!cJSON_IsObject(json))
        json_free(&json);
    return json;
}

static bool print_object(const cJSON *json, struct buffer *text)
{
    buffer_clear(text);
    json_tree(&(struct json_writer){text, .is_indented = true, .keeps_bytes = true}, NULL, json);
    buffer_append_byte(text, '\n');
    return !text->failed;
}

/* The object that holds the pointer's last name, which goes to `name`. It is made if `makes`. */
static cJSON *find_holder(cJSON *object, const char *pointer, bool makes,
                          char name[static NAME_MAX + 1])
{
    struct slice rest = slice_of(pointer + 1);
    while (cJSON_IsObject(object) && slice_to_string(slice_cut(&rest, '/'), name, NAME_MAX + 1)) {
        if (!rest.length)
            return object;
        cJSON *inner = cJSON_GetObjectItemCaseSensitive(object, name);
        object = inner || !makes ? inner : cJSON_AddObjectToObject(object, name);
    }
    return NULL;
}

static bool is_absent(const cJSON *value)
{
    return !value || cJSON_IsNull(value);
}

static const cJSON *find_member(cJSON *file, const char *pointer, char name[static NAME_MAX + 1])
{
    return cJSON_GetObjectItemCaseSensitive(find_holder(file, pointer, false, name), name);
}

/*
 * By their texts, since cJSON_Compare takes twice as long for each level of nesting. A value that
 * is too long to carry is not even the same as itself.
 */
static bool is_same(const cJSON *a, const cJSON *b)
{
    SCOPED(buffer_release) struct buffer first = BUFFER_UP_TO(MEMBER_MAX);
    SCOPED(buffer_release) struct buffer second = BUFFER_UP_TO(MEMBER_MAX);
    json_tree(&(struct json_writer){&first, .keeps_bytes = true}, NULL, a);
    json_tree(&(struct json_writer){&second, .keeps_bytes = true}, NULL, b);
    return !first.failed && !second.failed &&
           slice_equal(buffer_view(&first), buffer_view(&second));
}

/*
 * A login goes to other homes only if each of its tokens is a stored secret. A key that a command
 * has made up, or been handed, would send other projects' work to that key's owner.
 */
static bool may_share(cJSON *file, const struct preset_login *login,
                      const struct snapshot *snapshot)
{
    char name[NAME_MAX + 1] = "";
    bool is_fit = true;
    for (size_t i = 0; i < login->members.count; i++) {
        const cJSON *member = find_member(file, login->members.items[i], name);
        is_fit &= is_same(member, member);
    }
    for (size_t i = 0; i < login->tokens.count; i++) {
        const cJSON *token = find_member(file, login->tokens.items[i], name);
        is_fit &= is_absent(token) || (cJSON_IsString(token) &&
                                       redact_find_secret(snapshot, slice_of(token->valuestring)));
    }
    return is_fit;
}

/* False without memory. */
static bool put(cJSON *object, const char *key, const cJSON *value)
{
    cJSON *copy = value ? cJSON_Duplicate(value, true) : cJSON_CreateNull();
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    if (cJSON_AddItemToObject(object, key, copy))
        return true;
    cJSON_Delete(copy);
    return false;
}

static bool sync_member(struct login_sync *sync, cJSON *file, const char *key, const char *pointer,
                        bool *file_has_changed)
{
    char name[NAME_MAX + 1] = "";
    const cJSON *mine = find_member(file, pointer, name);
    const cJSON *last = cJSON_GetObjectItemCaseSensitive(sync->last, key);
    const cJSON *theirs = cJSON_GetObjectItemCaseSensitive(sync->shared, key);
    if (last && !is_same(mine, last)) {
        sync->shared_has_changed |= sync->shares;
        return !sync->shares || (put(sync->shared, key, mine) && put(sync->last, key, mine));
    }
    cJSON *holder =
        theirs && !is_same(mine, theirs) ? find_holder(file, pointer, true, name) : NULL;
    if (!holder)
        return put(sync->last, key, mine);
    *file_has_changed = true;
    cJSON_DeleteItemFromObjectCaseSensitive(holder, name);
    return (is_absent(theirs) || put(holder, name, theirs)) && put(sync->last, key, theirs);
}

static bool sync_file(struct login_sync *sync, const struct private_home *own,
                      const struct preset_login *login, const struct snapshot *snapshot,
                      struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    private_home_read(own, HOME_SEEN, login->file, &text);
    /* A person may have pasted or piped a real key into the agent's login. */
    enum redaction redaction = redact_registered(snapshot, &text);
    if (redaction == REDACTION_FAILED)
        return error_set(error, "cannot search %s for secrets", login->file);
    bool has_changed = redaction == REDACTION_MADE;
    SCOPED(json_free) cJSON *file = parse_object(&text);
    sync->shares = may_share(file, login, snapshot);
    bool synced = true;
    for (size_t i = 0; file && synced && i < login->members.count; i++) {
        char key[PATH_MAX];
        (void)snprintf(key, sizeof key, "%s#%s", login->file, login->members.items[i]);
        synced = sync_member(sync, file, key, login->members.items[i], &has_changed);
    }
    if (!synced || (file && has_changed && !print_object(file, &text)))
        return error_no_memory(error);
    /* An agent takes a login file with nothing in it for a damaged one. */
    if (file && !file->child)
        buffer_clear(&text);
    return !has_changed ||
           private_home_write(own, HOME_SEEN, login->file, buffer_view(&text), error);
}

/* Returns the folder's lock, or -1. */
static int read_shared(const struct home *home, const char *name, char path[static PATH_MAX],
                       struct buffer *text, struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    char folder[PATH_MAX];
    if (!path_join(folder, home_path(home), FOLDER, error) ||
        !folder_make(folder, S_IRWXU, error) || !path_join(path, folder, name, error))
        return -1;
    int lock = folder_lock(folder, error);
    if (lock >= 0 && !path_read_file(path, text))
        buffer_clear(text);
    return lock;
}

static bool write_shared(const struct home *home, const char *path, const cJSON *shared,
                         struct error *error)
{
    ACT_AS_OWNER(home_owner(home));
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    return (print_object(shared, &text) || error_set(error, "the login is too long")) &&
           file_publish(path, buffer_view(&text), S_IRUSR | S_IWUSR, FILE_REPLACE, error);
}

bool login_sync(const struct private_home *own, const struct home *home,
                const struct preset *preset, const struct snapshot *snapshot, struct error *error)
{
    char name[NAME_MAX + 1];
    char path[PATH_MAX];
    (void)snprintf(name, sizeof name, "%s.login.json", preset->name);
    SCOPED(buffer_release) struct buffer shared = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    SCOPED(buffer_release) struct buffer last = BUFFER_UP_TO(PRIVATE_HOME_FILE_MAX);
    SCOPED(file_close) int lock = read_shared(home, name, path, &shared, error);
    if (lock < 0)
        return false;
    private_home_read(own, HOME_GIVEN, name, &last);
    SCOPED(json_free) cJSON *shared_object = parse_object(&shared);
    SCOPED(json_free) cJSON *last_object = parse_object(&last);
    struct login_sync sync = {shared_object, last_object, false, false};
    if (!sync.shared || !sync.last)
        return error_set(error, "%s is damaged; remove it, and log in again",
                         sync.shared ? own->folder : path);
    for (size_t i = 0; i < preset->run.login_count; i++) {
        if (!sync_file(&sync, own, &preset->run.logins[i], snapshot, error))
            return false;
    }
    return (!sync.shared_has_changed || write_shared(home, path, sync.shared, error)) &&
           (print_object(sync.last, &last) || error_set(error, "the login is too long")) &&
           private_home_write(own, HOME_GIVEN, name, buffer_view(&last), error);
}
