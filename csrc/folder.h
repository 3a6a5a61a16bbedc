/* Where this process's ledger goes, and how the `acl-guard run` that started it hears of trouble.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

/* Whether this core leaves all hooking to another one. See guest.c. */
extern const bool ag_is_guest;

/* Write a new id for this process, and its file's path up to the suffix. False if the folder cannot
 * be trusted. */
bool ag_ledger_path(char path[PATH_MAX], char id[64]);

/* In job.c. Tell the job, if there is one, that its folder lacks something of this process. Needs
 * no room in the folder and no right to it. Safe between fork and exec. */
void ag_tell_job_of_loss(void);
