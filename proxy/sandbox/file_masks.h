/* Covers what a search has found, with masked copies where a file holds a secret. */
#pragma once

#include "proxy/preset/shelf.h"
#include "proxy/sandbox/covers.h"
#include "proxy/sandbox/file_search.h"

/* Its maker fills the first three, which are borrowed. */
struct file_masks {
    struct file_search *search;
    const struct shelf *shelf;
    struct covers *covers;

    struct text_list masked; /* real paths */
};

void file_masks_release(struct file_masks *masks);

/* It says on stderr which files were masked. */
MUST_CHECK bool file_masks_apply(struct file_masks *masks, struct error *error);
/* For a covered dotenv file that the host has changed: shows its new content, masked by a new
 * snapshot. */
void file_masks_renew(const struct file_masks *masks, const struct snapshot *snapshot,
                      const char *path);
