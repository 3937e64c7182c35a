apiVersion: v2
name: fedbridge
description: One party of fedbridge, which trains, serves or runs a job server
type: application
version: 0.1.0
# The first version in which a Job's successPolicy is on by default.
kubeVersion: '>=1.31.0-0'
