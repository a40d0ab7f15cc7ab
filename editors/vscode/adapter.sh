#!/bin/sh
# A manifest can name only a file of its own extension, and this one finds raconteur on PATH.
exec raconteur dap
