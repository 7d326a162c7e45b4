"""Ctrl-C, SIGTERM and SIGHUP: handling them, putting them off, and not missing them."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

EXIT_BY_SIGNAL = 128
"""As in a shell, the signal's number is added."""

_STOP_SIGNALS = [s for s in signal.Signals if s.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_PATIENCE_SECONDS = 1
_uninterruptible = threading.RLock()


@contextmanager
def handling_stop_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Only the main thread can handle signals, and those that are ignored stay so."""
    with ExitStack() as stack:
        for number in _STOP_SIGNALS if _is_main_thread() else ():
            if (earlier := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                stack.callback(signal.signal, number, earlier)
                signal.signal(number, lambda arrived, _: handler(arrived))
        yield


@contextmanager
def stop_signals_deferred() -> Iterator[None]:
    arrived: list[int] = []
    try:
        with _uninterruptible, handling_stop_signals(arrived.append):
            yield
    finally:
        for number in arrived:
            signal.raise_signal(number)


@contextmanager
def exiting_if_stuck(was_handled: Callable[[], bool]) -> Iterator[None]:
    """No handler runs during a call into C, and a model's loop may never return.

    So another thread hears of each signal, and ends the process if nothing else does.
    """
    if not _is_main_thread():
        yield
        return

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    has_ended = threading.Event()

    def watch() -> None:
        with receiver:
            while numbers := receiver.recv(1):
                if numbers[0] in _STOP_SIGNALS and not has_ended.wait(_PATIENCE_SECONDS):
                    exit_unless_handled(numbers[0])

    def exit_unless_handled(number: int) -> None:
        with _uninterruptible:
            if not was_handled():
                os._exit(EXIT_BY_SIGNAL + number)

    with sender, ExitStack() as stack:
        stack.callback(has_ended.set)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(sender.fileno()))
        threading.Thread(target=watch, daemon=True).start()
        yield


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
