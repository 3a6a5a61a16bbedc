/* The `acl-guard run` that this process is part of, and how it hears of what no ledger shows. */
#pragma once

#include <stdbool.h>

/* The job's name and folder, as they were at the start: a program may clear its environment before
 * it uses ACL. Both are empty if there is no job. */
const char *ag_job_id(void);
const char *ag_job_folder(void);

/* Whether the job's folder is the one that this process finds under that name. */
bool ag_job_is_in_sight(void);

/* Tell the job if the program at `path` is about to start out of its sight. Safe between fork and
 * exec. */
void ag_job_note_start(const char *path, char *const *environment);
