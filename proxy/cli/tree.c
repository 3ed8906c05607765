#include "proxy/cli/tree.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "tokenizer/base/buffer.h"

enum {
    DEPTH_MAX = 256, /* each level holds a descriptor */
    TREE_PATH_MAX = PATH_MAX + (DEPTH_MAX + 1) * (NAME_MAX + 1),
};

struct tree {
    const struct tree_visitor *visitor;
    struct buffer path;
    unsigned depth;
};

static void visit(struct tree *tree, int parent, const char *name);

static void fail(const struct tree *tree, const char *why)
{
    tree->visitor->failed(tree->visitor->context, buffer_view(&tree->path), why);
}

static void skip(const struct tree *tree, const char *why)
{
    if (tree->depth)
        tree->visitor->skipped(tree->visitor->context, buffer_view(&tree->path), why);
    else
        fail(tree, why);
}

static void visit_name(const struct tree *tree, struct slice name)
{
    tree->visitor->name(tree->visitor->context, buffer_view(&tree->path), name);
}

static void visit_link(const struct tree *tree, int parent, const char *name)
{
    char target[PATH_MAX];
    ssize_t length = readlinkat(parent, name, target, sizeof target);
    if (length < 0)
        fail(tree, strerror(errno));
    else
        visit_name(tree, (struct slice){target, (size_t)length});
}

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Their files have no end, or change the system when read. */
static bool is_kernel_folder(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 &&
           (system.f_type == PROC_SUPER_MAGIC || system.f_type == SYSFS_MAGIC);
}

/* NOLINTBEGIN(misc-no-recursion): bounded by DEPTH_MAX */
static void visit_children(struct tree *tree, int fd)
{
    struct dirent **entries = NULL;
    int count = scandirat(fd, ".", &entries, is_child, alphasort);
    if (count < 0)
        fail(tree, strerror(errno));
    size_t length = buffer_length(&tree->path);
    bool has_slash = slice_ends_with(buffer_view(&tree->path), SLICE("/"));
    tree->depth++;
    for (int i = 0; i < count; i++) {
        buffer_printf(&tree->path, "%s%s", has_slash ? "" : "/", entries[i]->d_name);
        visit_name(tree, slice_of(entries[i]->d_name));
        visit(tree, fd, entries[i]->d_name);
        buffer_truncate(&tree->path, length);
        free(entries[i]);
    }
    tree->depth--;
    free((void *)entries);
}

static void visit_open(struct tree *tree, int fd)
{
    struct stat status;
    if (fstat(fd, &status))
        fail(tree, strerror(errno));
    else if (S_ISREG(status.st_mode))
        tree->visitor->file(tree->visitor->context, buffer_view(&tree->path), fd);
    else if (!S_ISDIR(status.st_mode))
        fail(tree, "it changed while it was being opened");
    else if (is_kernel_folder(fd))
        skip(tree, "it is the kernel's");
    else if (tree->depth == DEPTH_MAX)
        fail(tree, "folders are nested too deep");
    else
        visit_children(tree, fd);
}

static void visit(struct tree *tree, int parent, const char *name)
{
    bool follows = tree->depth == 0;
    /* Merely opening a device can act on it, so the type is looked at first. */
    struct stat status;
    if (fstatat(parent, name, &status, follows ? 0 : AT_SYMLINK_NOFOLLOW)) {
        fail(tree, strerror(errno));
    } else if (S_ISLNK(status.st_mode)) {
        visit_link(tree, parent, name);
    } else if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
        skip(tree, "it is a FIFO, a socket or a device");
    } else {
        int fd = openat(parent, name,
                        O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK | (follows ? 0 : O_NOFOLLOW));
        if (fd < 0) {
            fail(tree, strerror(errno));
            return;
        }
        visit_open(tree, fd);
        close(fd);
    }
}
/* NOLINTEND(misc-no-recursion) */

void tree_visit(const char *root, const struct tree_visitor *visitor)
{
    struct tree tree = {.visitor = visitor, .path = BUFFER_UP_TO(TREE_PATH_MAX)};
    buffer_append(&tree.path, slice_take(slice_of(root), PATH_MAX));
    visit(&tree, AT_FDCWD, root);
    buffer_release(&tree.path);
}
