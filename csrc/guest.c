/* Takes the place of folder.c, job.c and process.c in a guest: a core that serves guards in a
 * process which another version's core is tracking. The hooks and the job's ledger are that one's.
 */
#include <stdio.h>
#include <unistd.h>

#include "base.h"
#include "folder.h"
#include "interpose.h"

const bool ag_is_guest = true;

bool ag_ledger_path(char path[PATH_MAX], char id[64]) {
    path[0] = '\0';
    snprintf(id, 64, "guest-%d-%016lx", getpid(), clock_ns(CLOCK_REALTIME));
    return false;
}

void ag_tell_job_of_loss(void) {}
