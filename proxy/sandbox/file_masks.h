/* Covers what a search has found, with masked copies where a file holds a secret. */
#pragma once

#include "proxy/preset/preset.h"
#include "proxy/sandbox/file_search.h"
#include "proxy/sandbox/overmounts.h"
#include "proxy/sandbox/redact.h"

/* Its maker fills the first three, which are borrowed. */
struct file_masks {
    struct file_search *search;
    const struct preset_list *preset_list;
    struct overmounts *overmounts;

    struct text_list tracked; /* the lines of the credentials that git's index has */
    /* These are real paths. */
    struct text_list masked; /* after file_masks_apply, with the hidden ones */
    struct text_list hidden; /* they hold a secret that cannot be masked */
    struct text_list keys;   /* files of private keys, which are left as they are */
};

void file_masks_release(struct file_masks *masks);

/* It says on stderr which files were masked. It starts programs. */
MUST_CHECK bool file_masks_apply(struct file_masks *masks, struct error *error);
/*
 * For a covered dotenv file that the host has changed: shows its new content, masked by a new
 * snapshot.
 */
void file_masks_renew(const struct file_masks *masks, const struct snapshot *snapshot,
                      const char *path);

/* Masks each unregistered credential that is not among the `tracked`. No byte or line moves. */
MUST_CHECK enum redaction file_credentials_mask(const struct snapshot *snapshot,
                                                const struct text_list *tracked,
                                                struct buffer *text);
/* Takes the logins out of a repository's configuration: those in URLs, and those in headers. */
MUST_CHECK enum redaction file_credentials_drop_logins(const struct setting_filter *filter,
                                                       struct buffer *text);
