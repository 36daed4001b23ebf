"""What every other folder uses: errors, files, arguments, roots, workers and reports."""
