"""Fixed points, timescales, critical rates and crossings of any derived system."""
