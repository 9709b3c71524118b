"""`muviseg serve`: follows Orthanc's change log, and stores a result or a reason in each breast MR study."""
