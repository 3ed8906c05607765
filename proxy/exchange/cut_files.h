/*
 * The files whose download was lately cut for a secret, across all workers. A downloader answers a
 * cut by asking for the rest, and the rest of an archive cannot be opened without its start.
 */
#pragma once

#include "proxy/base/address.h"
#include "tokenizer/base/http_message.h"

/* One version of a file at one address. */
struct file_version {
    unsigned char digest[16];
    uint64_t length; /* BYTES_UNBOUNDED if the response does not tell */
};

struct file_version file_version_of(const struct destination *destination, struct slice target,
                                    const struct http_head *response, uint64_t length);

struct cut_files;

MUST_CHECK struct cut_files *cut_files_new(void);
void cut_files_free(struct cut_files **files);

void cut_files_add(struct cut_files *files, struct file_version file);
bool cut_files_have(struct cut_files *files, struct file_version file);
