"""Windows."""

import ctypes
import os
import re
import struct
import subprocess
import sys
from collections.abc import Callable, Sequence
from ctypes.wintypes import DWORD, HANDLE
from typing import TYPE_CHECKING, Any

from autotune.system.interface import System

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

assert sys.platform == "win32"

# SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as a cache has it: cores, relation, level, bytes, type.
PROCESSOR_RECORD = struct.Struct("<QI4xB3xII4x")
RELATION_CACHE, INSTRUCTION_CACHE = 2, 1
# JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with nothing set but JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE.
EXTENDED_LIMITS, KILL_ON_CLOSE = 9, struct.pack("<16xI124x", 0x2000)
SET_QUOTA_AND_TERMINATE = 0x0101  # the rights over a process that putting it in a job takes
THIS_PROCESS = HANDLE(-1)
DYNAMIC_CODE, PROHIBITED = 2, 0x1  # the policy that is known as Arbitrary Code Guard
NO_ERROR_DIALOGS = 0x0003  # SEM_FAILCRITICALERRORS and SEM_NOGPFAULTERRORBOX
REPORT_ABORT = 0x0002  # _CALL_REPORTFAULT
DEVICES = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)  # with any extension
EXCEPTIONS = {
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer division by zero",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort",
}

kernel32 = ctypes.WinDLL("kernel32")
kernel32.CreateJobObjectW.restype = kernel32.OpenProcess.restype = HANDLE
ucrt = ctypes.CDLL("ucrtbase")


class Windows(System):
    def __init__(self) -> None:
        # The only handle of this job closes when the process ends, and that kills its members.
        self._job = HANDLE(kernel32.CreateJobObjectW(None, None))
        kernel32.SetInformationJobObject(
            self._job, EXTENDED_LIMITS, KILL_ON_CLOSE, len(KILL_ON_CLOSE)
        )

    def cache_sizes(self) -> dict[int, int]:
        length = DWORD()
        kernel32.GetLogicalProcessorInformation(None, ctypes.byref(length))
        records = ctypes.create_string_buffer(length.value)
        kernel32.GetLogicalProcessorInformation(records, ctypes.byref(length))
        return {
            level: size
            for cores, relation, level, size, kind in PROCESSOR_RECORD.iter_unpack(records.raw)
            if cores & 1 and relation == RELATION_CACHE and kind != INSTRUCTION_CACHE
        }

    def visible_cores(self) -> int:
        """`start /affinity` narrows the mask, which describes only machines of up to 64 cores."""
        own, whole = ctypes.c_uint64(), ctypes.c_uint64()
        kernel32.GetProcessAffinityMask(THIS_PROCESS, ctypes.byref(own), ctypes.byref(whole))
        return own.value.bit_count() if own.value != whole.value else super().visible_cores()

    def libraries(self) -> Sequence[ctypes.CDLL]:
        """A search of the whole process could take `malloc` and `free` from two C libraries."""
        return [ucrt, ctypes.pythonapi, kernel32, ctypes.WinDLL("ntdll")]  # the last has __chkstk

    def reserves(self, name: str) -> bool:
        return bool(DEVICES.fullmatch(name)) or hasattr(ucrt, name) or hasattr(kernel32, name)

    def allows_new_code(self) -> bool:
        flags, size = DWORD(), ctypes.c_size_t(ctypes.sizeof(DWORD))
        kernel32.GetProcessMitigationPolicy(THIS_PROCESS, DYNAMIC_CODE, ctypes.byref(flags), size)
        return not flags.value & PROHIBITED

    def at_fork(self, **hooks: Callable[[], object]) -> None:
        """There are none."""

    def child_options(self, pipe: int) -> dict[str, Any]:
        os.set_handle_inheritable(pipe, True)
        return {
            "stdin": subprocess.DEVNULL,
            "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [pipe]}),
            "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW,
        }

    def adopt_child(self, pid: int) -> None:
        """Until then the child has had no work, and would end on finding its pipe closed."""
        process = HANDLE(kernel32.OpenProcess(SET_QUOTA_AND_TERMINATE, False, pid))
        kernel32.AssignProcessToJobObject(self._job, process)
        kernel32.CloseHandle(process)

    def become_child(self, pipe: int) -> "Connection":
        from multiprocessing.connection import PipeConnection

        kernel32.SetErrorMode(NO_ERROR_DIALOGS)
        ucrt._set_abort_behavior(0, REPORT_ABORT)
        return PipeConnection(pipe)

    def describe_exit(self, status: int) -> str:
        return EXCEPTIONS.get(status, f"exit status {status}")
