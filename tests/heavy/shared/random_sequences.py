"""Seeded random sequences of ACL calls, in the notation that `player.py` describes.

A sequence keeps to results that a runtime decides by itself. It uses no handle that may have been
released, reaches no limit, reads no status that depends on timing, and makes no call that could
block for ever. Creating or destroying a pool with no context crashes the vendor's runtime, so those
calls set a device first.

In a template, `+s` makes a handle of kind `s`, `$s` uses one, `-s` uses one for the last time, and
`=s` is the same one throughout. `a|b` is a choice. `~` marks calls that may stall a stream, after
which those marked `!` are left out. A leading number is a weight.
"""

import random
import re
from collections import Counter, defaultdict

STREAM = "$s|$s|$s|$s|NULL"
THEMES = {
    "devices": """
        3 SetDevice(0|0|0|1|1|2|-1)
        2 !ResetDevice(0|0|1|2)
        !ResetDeviceForce(0|1|-1)
        2 CreateContext(+c,0|0|1|2)
        2 !DestroyContext(-c|-c|NULL)
        3 SetCurrentContext($c|$c|$c|NULL)
        GetCurrentContext(&x|&x|NULL)
        2 GetDevice(&n)
        GetDeviceCount(&n|NULL)
        GetPrimaryCtxState(0|1|2,NULL|NULL|&x,&n)
        GetRunMode(&n)
        Init(NULL)
        Finalize()
        FinalizeReference(&n)
        GetLastError(0|0|0|1)
        PeekAtLastError(0)
    """,
    "streams": f"""
        2 CreateStream(+s|+s|+s|NULL)
        CreateStreamWithConfig(+s,0|7|9,0|1|2|3|4|8|0x10|0x20|0x40)
        !DestroyStream(-s|-s|NULL)
        !DestroyStreamForce(-s|-s|NULL)
        CtxGetCurrentDefaultStream(+d)
        !SynchronizeStream({STREAM}|$d)
        2 SynchronizeStreamWithTimeout({STREAM},150|150|150|0|-2)
        !SynchronizeDevice()
        SynchronizeDeviceWithTimeout(150|150|150|0|-2)
        StreamQuery({STREAM},&x|&x|NULL)
        StreamGetId({STREAM},&x|&x|NULL)
        SetStreamFailureMode({STREAM},0|1|2)
        GetStreamAvailableNum(&x)
    """,
    "memory": f"""
        2 Malloc(+p,64|64|4096|MB2|0,0|0|1|2|3|99)
        MallocAlign32(+p,64|4096|0,0)
        MallocCached(+p,64|0,0)
        MallocWithCfg(+p,64|0,0|3,NULL)
        MallocForTaskScheduler(+p,64|0,0,NULL)
        MallocHost(+h,4096|4096|0)
        MallocHostWithCfg(+h,4096|0,NULL)
        MemAllocManaged(+m,64|0,1|1|0)
        !Free(-p|-p|-m|-a|NULL)
        !FreeWithDevSync(-p|NULL)
        !FreeHost(-h|-h|-p|NULL)
        !FreeHostWithDevSync(-h|NULL)
        Memcpy($p|$p|NULL,64|64|32|0,buf|$h|NULL,64|64|0,H2D|H2D|4|99)
        Memcpy(buf|$h,64,$p,64,D2H)
        Memcpy($p,64,$p,64,D2D|6)
        Memset($p|$h|$m|NULL,64|64|32,1,64|64|0)
        MemsetAsync($m,64,1,64,$s)
        2 MemcpyAsync($p|$p|$p|NULL,64|64|32,$h,64|64|0,H2D|H2D|D2H|4|99,{STREAM})
        MemcpyAsync($h|$p,64,$p|$h,64,D2H|D2D|0|4,{STREAM})
        !MemcpyAsync($p,64,buf,64,H2D,{STREAM})
        !MemcpyAsync(buf,64,$p|$h,64,D2H,{STREAM})
        !MemcpyAsyncWithCondition($h|buf,64,$p,64|0,D2H,{STREAM})
        2 MemsetAsync($p|$p|$h|NULL,64|64|32,1,64|64|0,{STREAM})
        GetMemInfo(HBM|0|4|99,&x,&z|&z|NULL)
    """,
    "events": f"""
        3 CreateEventExWithFlag(+e,SYNC|SYNC|SYNC|TIME_LINE|2|3|4|9|0|IPC|EXTERNAL|0x41)
        2 CreateEventWithFlag(+k,SYNC|SYNC|SYNC|TIME_LINE|2|4|9|0|0xE|0x10|EXTERNAL|IPC|0x21)
        CreateEvent(+k|+k|NULL)
        DestroyEvent(-e|-k|NULL)
        6 RecordEvent($e|$e|$e|$k|$k|NULL,{STREAM})
        3 StreamWaitEvent({STREAM},$e)
        2 ~StreamWaitEvent({STREAM},$k)
        StreamWaitEventWithTimeout({STREAM},$e|$e|NULL,0|60|-1)
        2 ResetEvent($e|$k|$k,{STREAM})
        !SynchronizeEvent($e|$k|NULL)
        SynchronizeEventWithTimeout($e|$k,150|150|0|-2)
        QueryEvent($e|$k,&x)
        QueryEventStatus($e|$k,&x|&x|NULL)
        QueryEventWaitStatus($e|$k,&x)
        !SynchronizeEvent(=e); SynchronizeEvent(=k); EventElapsedTime(&x,=e|=k,=e|=k)
        IpcGetEventHandle($e|$k,ipc|ipc|NULL)
        GetEventAvailNum(&x)
        CreateEventWithFlag(+k,SYNC|EXTERNAL|TIME_LINE); GetEventId(=k,&x|&x|NULL)
        CreateEventExWithFlag(+e,SYNC|IPC); GetEventId(=e,&x)
    """,
    "capture": f"""
        4 RICaptureBegin({STREAM}|$d,GLOBAL|GLOBAL|LOCAL|RELAXED|RELAXED|3)
        4 RICaptureEnd({STREAM},+g|+g|+g|NULL)
        RICaptureGetInfo({STREAM},&n,&x|NULL)
        RICaptureThreadExchangeMode(&x|NULL)
        2 RIExecuteAsync($g,$s)
        !RIDestroy(-g|-g|NULL)
        CreateEventExWithFlag(+e,SYNC)
        3 RecordEvent(=e,$s); StreamWaitEvent($s,=e)
        RICaptureBegin(=s,GLOBAL|LOCAL|RELAXED); MemsetAsync($p,64,0,64,=s); RICaptureEnd(=s,+g)
        Memcpy($p,64,$h,64,H2D)
        MemcpyAsync($p,64,$h,64,H2D,{STREAM})
    """,
    "forks": """
        2 RICaptureBegin($s,GLOBAL|LOCAL|RELAXED)
        2 RICaptureEnd($s,+g)
        CreateStream(+s)
        2 CreateEventExWithFlag(+e,SYNC|SYNC|SYNC|TIME_LINE); RecordEvent(=e,$s)
        4 RecordEvent(=e,$s); StreamWaitEvent($s,=e)
        StreamWaitEvent($s|$s|NULL,$e)
        MemsetAsync($p,64,0,64,$s)
        RIExecuteAsync($g,$s)
    """,
    "bound": f"""
        2 RIBuildBegin(+b|+b|NULL,0|0|0|1)
        2 CreateStreamWithConfig(+s,0,4); RIBindStream($b,=s,0|0|0x7FFFFFFF|1)
        RIBindStream($b|$g|NULL,{STREAM},0)
        RIUnbindStream($b|$g|NULL,{STREAM})
        RIEndTask($b|$g,{STREAM})
        RIDestroy(-b)
        MemsetAsync($p,64,0,64,$s)
    """,
    "callbacks": f"""
        3 SubscribeReport(tid|tid|77,{STREAM}|$d)
        2 !UnSubscribeReport(tid|tid|77,{STREAM}|$d)
        2 LaunchCallback(fn|fn|fn|NULL,0,0|0|0|2,{STREAM}|$d)
        ~LaunchCallback(fn,0,1,{STREAM})
        2 LaunchHostFunc($s|$s|$d,fn|fn|fn|NULL,0)
        ~LaunchHostFunc(NULL,fn,0)
        2 T:ProcessReport(100|100|0|-2)
    """,
    "notifies": f"""
        3 CreateNotify(+y|+y|+y|NULL,0|0|1|2)
        !DestroyNotify(-y|-y|NULL)
        3 RecordNotify($y|$y|$y|NULL,{STREAM})
        2 ~WaitAndResetNotify($y|$y|$y|NULL,{STREAM},0|60)
        GetNotifyId($y|NULL,&x|&x|NULL)
        NotifyGetExportKey($y|NULL,key|key|NULL,65|65|0,0|1|2)
        NotifyImportByKey(&x,NULL,0)
        CntNotifyCreate(&x,0)
        ValueWrite($p|$p|$h|buf|NULL,1,0|0|1,{STREAM})
        Malloc(+w,64,0); Memset(=w,64,0,64)
        ~ValueWrite(=w,1,0,{STREAM}); ValueWait(-w,1|2,0|1|2|4,{STREAM})
    """,
    "pools": f"""
        2 SetDevice(0|0|0|1); MemPoolCreate(+o,pool0|pool0|pool1|NULL)
        !SetDevice(0); MemPoolDestroy(-o|NULL)
        4 MemPoolMallocAsync(+a,64|MB2|0|0x2000000|0x10000000,$o,{STREAM})
        2 MemPoolFreeAsync(-a|-a|NULL,{STREAM})
        ~MemPoolFreeAsync(-p,$s)
        MemsetAsync($a,64,0,64,{STREAM})
    """,
    "virtual": """
        2 ReserveMemAddress(+v,MB2|MB2|0,0|0|4096,NULL,0|0|1|2)
        ReserveMemAddressNoUCMemory(+v,MB2|0,0,NULL,0|2)
        ReleaseMemAddress(-v|NULL)
        3 MallocPhysical(+f,MB2|MB2|0,prop0|prop0|prop1|NULL,0|0|0|1)
        FreePhysical(-f|NULL)
        2 MapMem(=v,MB2,0,$f,0); Memset(=v,64,0,64); UnmapMem(=v)
        MemMapNoAccess(=v,MB2,0,$f,0); UnmapMem(=v)
        MapMem($v|NULL,MB2|0,0,$f|NULL,1)
        UnmapMem(NULL)
        MemExportToShareableHandle($f|NULL,0|0|1,0|1|2,&x|&x|NULL)
        IpcMemGetExportKey($p|NULL,64|0,key|key|NULL,65|65|0,0|1|2)
        IpcMemGetExportKey($p,64,key,65,0); IpcMemClose(key)
        IpcMemImportByKey(&x,NULL,0)
        IpcMemClose(NULL)
    """,
    "registered": f"""
        2 HostRegister(page|page|NULL,4096|4096|0,0|0|8|3,&x|&x|NULL)
        3 HostRegisterV2(page|page|$h|NULL,4096|64|0,2|0x10000000|0x10000002|0|1)
        3 !HostUnregister(page|page|$h|NULL)
        HostGetDevicePointer(page|NULL,&x,0|0|1)
        !MemcpyAsync($p,64,page,64,H2D,{STREAM})
    """,
}
OPENING = ["CreateStream(+s)", "CreateStream(+s)", "Malloc(+p,64,0)", "MallocHost(+h,4096)"]
RELEASES_MEMORY = re.compile(r"Free|PoolDestroy|Unregister|DestroyEvent|DestroyNotify")


class NoHandleError(Exception):
    """The template needs a kind of handle of which none is live."""


class Sequence:
    def __init__(self, chance):
        self.chance = chance
        self.steps = []
        self.live = defaultdict(list)
        self.made, self.references = Counter(), Counter()
        self.may_be_stalled = self.graphs_may_dangle = False

    def add(self, template, thread=""):
        """Add the template's calls, unless they are not safe now."""
        if template.startswith("!") and self.may_be_stalled:
            return
        if "RIExecute" in template and self.graphs_may_dangle:
            return
        self.changes, self.same = [], {}
        try:
            calls = re.sub(r"[^(,]+(?=[,)])", self.argument, template.lstrip("!~")).split("; ")
        except NoHandleError:
            return
        for change, name in self.changes:
            change(name)
        self.may_be_stalled |= template.startswith("~")
        for call in calls:
            self.steps.append(call if call.startswith("T:") else thread + call)
            self.forget_what_may_end(call)

    def argument(self, match):
        """Choose one argument."""
        word = self.chance.choice(match[0].split("|"))
        if not re.fullmatch(r"[-+$=][a-z]", word):
            return word
        use, kind = word
        if use == "+":
            self.made[kind] += 1
            self.same[kind] = f"{kind}{self.made[kind]}"
            self.changes.append((self.live[kind].append, self.same[kind]))
            return "&" + self.same[kind]
        if not self.live[kind] and kind not in self.same:
            raise NoHandleError
        if use == "$":
            return self.chance.choice(self.live[kind])
        if kind not in self.same:
            self.same[kind] = self.chance.choice(self.live[kind])
        if use == "-":
            self.changes.append((self.live[kind].remove, self.same[kind]))
        return self.same[kind]

    def forget_what_may_end(self, call):
        name, *arguments = re.findall(r"[^(),]+", call)
        if RELEASES_MEMORY.search(name) and any("RICaptureBegin" in step for step in self.steps):
            self.graphs_may_dangle = True
        if name == "SetDevice":
            self.references[arguments[0]] += 1
        elif name == "ResetDevice" and self.references[arguments[0]] > 1:
            self.references[arguments[0]] -= 1
        elif name.startswith("ResetDevice"):
            if self.references.pop(arguments[0], 0):
                self.keep_only("ch")
        elif name == "DestroyContext" and arguments != ["NULL"]:
            self.keep_only("ch")
        elif name == "MemPoolDestroy":
            self.live["a"].clear()

    def keep_only(self, kinds):
        self.live = defaultdict(list, {kind: self.live[kind] for kind in kinds})


def templates(theme):
    for line in THEMES[theme].strip().splitlines():
        *weight, template = re.split(r"(?<=^\d) ", line.strip())
        yield from [template] * int(*weight or [1])


def generate(seed, number):
    """Sequence `number` of the seed, as its name and its calls. It mixes up to three themes."""
    chance = random.Random(f"{seed}/{number}")
    themes = chance.sample(sorted(THEMES), chance.randint(1, 3))
    sequence = Sequence(chance)
    if chance.random() < 0.95:
        for template in ["Init(NULL)", "SetDevice(0)", *OPENING]:
            sequence.add(template)
    if chance.random() < 0.3:
        sequence.add("SetDevice(0|0|1)", "T:")
    length = len(sequence.steps) + chance.randint(8, 24)
    while len(sequence.steps) < length:
        theme = chance.choice(themes if chance.random() < 0.8 else ["devices", "streams"])
        sequence.add(chance.choice([*templates(theme)]), "T:" if chance.random() < 0.12 else "")
    return f"{'+'.join(themes)}-{number}", sequence.steps
