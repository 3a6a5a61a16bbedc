"""What every set of workloads shares: the tables, the job and its basic work."""

import math
import random

import acl

import acl_guard as ag

KIB, MIB, HOUR, DAY = 2**10, 2**20, 60, 1440
HEALTHY, LEAKING = {}, {}


def healthy(workload):
    HEALTHY[workload.__name__] = workload
    return workload


def leaking(workload):
    LEAKING[workload.__name__] = workload
    return workload


class Job(random.Random):
    """The clock, the traffic and the dice of one run. The seed also picks the hour of the start."""

    def __init__(self, seed, length):
        super().__init__(seed)
        self.length, self.lost = length, []
        self.start = self.randrange(DAY)
        self.stream = ag.check(acl.rt.create_stream())

    def minutes(self):
        return range(self.length)

    def lose(self, handle):
        """A guard has to stay referenced, or the garbage collector would release it."""
        self.lost.append(handle)

    def poisson(self, mean):
        count, left = 0, mean - self.expovariate(1)
        while left > 0:
            count, left = count + 1, left - self.expovariate(1)
        return count

    def daily(self, minute, peak=6):
        """Requests in this minute. Nights have a tenth of the afternoon's."""
        return self.poisson(peak * (0.55 - 0.45 * math.cos(math.tau * (self.start + minute) / DAY)))

    def office(self, minute, peak=8):
        """From Monday at midnight: eight to six on weekdays, and nothing otherwise."""
        return self.poisson(peak) if minute // DAY % 7 < 5 and 8 <= minute % DAY / HOUR < 18 else 0

    def zipf(self, keys):
        return int((keys + 1) ** self.random())


def malloc(size):
    return ag.check(acl.rt.malloc(size, 0))


def free(*pointers):
    for pointer in pointers:
        ag.check(acl.rt.free(pointer))


def load_weights(job, layers=12):
    return [malloc(job.choice((16, 64, 128)) * MIB) for _ in range(layers)]


def compute(job, pointer):
    ag.check(acl.rt.memset_async(pointer, 32, 0, 32, job.stream))
    ag.check(acl.rt.synchronize_stream(job.stream))


def serve(job, requests=1):
    for _ in range(requests):
        scratch = malloc(4 * KIB)
        compute(job, scratch)
        free(scratch)


def train(job, steps=3):
    for _ in range(steps):
        serve(job)
        ag.step()
