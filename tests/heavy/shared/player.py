"""Plays sequences of calls on an AscendCL library, each sequence in a process of its own.

`Name(a,b)` calls aclrtName, aclName or aclmdlName, and `T:` puts the call on a second thread. `&x`
is an output and `x` is its value afterwards; the output `&n` is part of the result. The other
words are numbers, or the names in `Player.words`.
"""

import ctypes
import mmap
import os
import re
import select
import signal
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

HANG_SECONDS = 5
EVENT_FLAGS = {"SYNC": 1, "TIME_LINE": 8, "EXTERNAL": 0x20, "IPC": 0x40}
CAPTURE_MODES = {"GLOBAL": 0, "LOCAL": 1, "RELAXED": 2}
MEMORY_WORDS = {"NULL": 0, "MB2": 2 << 20, "HBM": 1, "H2D": 1, "D2H": 2, "D2D": 3}
CONSTANTS = EVENT_FLAGS | CAPTURE_MODES | MEMORY_WORDS


class Player:
    def __init__(self, library):
        self.library = library
        self.thread = ThreadPoolExecutor(1)
        self.outputs = {}
        self.memory = {name: ctypes.create_string_buffer(4096) for name in ("buf", "key", "ipc")}
        self.memory["page"] = ctypes.c_char.from_buffer(mmap.mmap(-1, 8192))
        for device in (0, 1):
            physical = struct.pack("5iQ", 0, 0, 4, device, 1, 0)
            pool = struct.pack("4iQ32x", 0, 0, device, 1, 64 << 20)
            self.memory[f"prop{device}"] = ctypes.create_string_buffer(physical)
            self.memory[f"pool{device}"] = ctypes.create_string_buffer(pool)
        self.words = CONSTANTS | {name: ctypes.addressof(at) for name, at in self.memory.items()}
        self.words["fn"] = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
        self.words["tid"] = self.thread.submit(threading.get_ident).result()

    def argument(self, word):
        if word.startswith("&"):
            self.outputs[word[1:]] = ctypes.c_uint64()
            return ctypes.byref(self.outputs[word[1:]])
        if word in self.outputs:
            return self.outputs[word]
        return ctypes.c_uint64(self.words[word] if word[0].isalpha() else int(word, 0))

    def step(self, call):
        name, *words = re.findall(r"[^(),]+", call.removeprefix("T:"))
        arguments = [self.argument(word) for word in words]
        names = [prefix + name for prefix in ("aclrt", "acl", "aclmdl")]
        functions = [self.library[name] for name in names if hasattr(self.library, name)]
        if not functions:
            return "missing"
        if call.startswith("T:"):
            code = self.thread.submit(functions[0], *arguments).result()
        else:
            code = functions[0](*arguments)
        return f"0,n={self.outputs['n'].value}" if code == 0 and "&n" in words else str(code)


def play(library, calls):
    """The result of each call. The list ends early at a "hang" or a "crash"."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            player = Player(library)
            for call in calls:
                os.write(writer, f"{player.step(call)}\n".encode())
        finally:
            os._exit(0)
    os.close(writer)
    try:
        return _collect(reader, len(calls))
    finally:
        os.close(reader)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _collect(reader, count):
    text = ""
    while text.count("\n") < count:
        if not select.select([reader], [], [], HANG_SECONDS)[0]:
            return [*text.split(), "hang"]
        if not (more := os.read(reader, 4096)):
            return [*text.split(), "crash"]
        text += more.decode()
    return text.split()
