/* Which of the host's files a sandbox does not see. Of two entries, the deeper one decides. */
#pragma once

#include "proxy/policy/text_list.h"
#include "tokenizer/base/error.h"

/* Real paths, of things that exist. Start it as {0}. */
struct veil {
    struct text_list hidden;
    struct text_list shown;
    struct text_list sealed; /* hidden whatever is shown */
    struct text_list frozen; /* shown, but read-only */
};

void veil_release(struct veil *veil);

/* An error if the path does not exist. */
MUST_CHECK bool veil_add(struct text_list *list, const char *path, struct error *error);
/* Seals a file, and its folder if that holds nothing else: replacing a file takes its cover off. */
MUST_CHECK bool veil_seal_file(struct veil *veil, const char *path, struct error *error);
/* Hides well-known credentials and the host's sockets, but for those that are shown already. */
MUST_CHECK bool veil_add_defaults(struct veil *veil, struct error *error);

bool veil_hides(const struct veil *veil, const char *real_path);
/* Whether a file would stay hidden if the host put another in its place. */
bool veil_hides_folder_of(const struct veil *veil, const char *path);
/* Whether it is a variable that points to a service which the defaults hide. */
bool veil_drops_variable(const struct veil *veil, struct slice name, const char *value);

/* Appends bubblewrap's options for all of the file system. */
MUST_CHECK bool veil_append_mounts(const struct veil *veil, struct text_list *words,
                                   struct error *error);
