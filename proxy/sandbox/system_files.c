#include "proxy/sandbox/system_files.h"

#include <fcntl.h>
#include <unistd.h>

#include "proxy/base/file.h"
#include "proxy/base/text.h"
#include "proxy/sandbox/paths.h"

/* Where the file is a link, as into /run, the link itself is covered. */
static bool cover(int root, struct covers *covers, const char *path, const struct buffer *text,
                  struct error *error)
{
    SCOPED(file_close) int present = path_open(root, path, O_PATH);
    if (text->failed)
        return error_set(error, "%s is too long", path);
    return present < 0 || covers_replace(covers, path, buffer_view(text), error);
}

static bool cover_with_more(int root, struct covers *covers, const char *path, const char *before,
                            const char *after, struct error *error)
{
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OWN_HOME_FILE_MAX);
    SCOPED(file_close) int fd = open(path, O_RDONLY | O_CLOEXEC);
    buffer_append_text(&text, before);
    if (fd >= 0 && !file_read(fd, path, &text, error))
        return false;
    buffer_append_text(&text, after);
    return cover(root, covers, path, &text, error);
}

bool system_files_cover(int root, struct covers *covers, const struct own_home *home,
                        struct error *error)
{
    SCOPED(buffer_release) struct buffer resolver = BUFFER_UP_TO(PATH_MAX);
    SCOPED(buffer_release) struct buffer hosts = BUFFER_UP_TO(PATH_MAX);
    SCOPED(buffer_release) struct buffer account = BUFFER_UP_TO(2 * PATH_MAX);
    char computer[HOST_NAME_MAX + 1] = "";
    (void)gethostname(computer, HOST_NAME_MAX);
    buffer_append_text(&resolver, "nameserver 127.0.0.1\nsearch .\n");
    buffer_printf(&hosts, "127.0.0.1 localhost %s\n", computer);
    buffer_printf(&account, "root:x:" ROOT_STAND_IN ":" ROOT_STAND_IN "::%s:/bin/bash\n",
                  home->place);
    return cover(root, covers, "/etc/resolv.conf", &resolver, error) &&
           cover_with_more(root, covers, "/etc/hosts", buffer_string(&hosts), "", error) &&
           (geteuid() != 0 ||
            (cover_with_more(root, covers, "/etc/passwd", "", buffer_string(&account), error) &&
             cover_with_more(root, covers, "/etc/group", "", "root:x:" ROOT_STAND_IN ":\n",
                             error)));
}

bool system_files_keep_path(struct covers *covers, const struct own_home *home,
                            const struct environment *environment, struct error *error)
{
    const struct variable *search_path = environment_find(environment, "PATH");
    SCOPED(buffer_release) struct buffer text = BUFFER_UP_TO(OWN_HOME_FILE_MAX);
    if (search_path) {
        buffer_append_text(&text, "PATH=");
        text_append_shell_word(&text, slice_of(search_path->value));
        buffer_append_byte(&text, '\n');
    }
    char path[PATH_MAX];
    if (!covers_publish(covers, "profile", buffer_view(&text), path, error))
        return false;
    buffer_clear(&text);
    buffer_append_text(&text, ". ");
    text_append_shell_word(&text, slice_of(path));
    buffer_append_byte(&text, '\n');
    return own_home_give(home, ".profile", buffer_view(&text), error) != OWN_HOME_FAILED;
}
