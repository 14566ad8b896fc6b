import java.io.FileOutputStream;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.util.Date;
import java.util.List;
import java.util.Properties;
import java.util.TimeZone;
import org.quartz.*;
import org.quartz.impl.StdSchedulerFactory;

/** Quartz in memory. It takes triggers in batches, none ahead of its time, and drops no late one. */
public class OnQuartz {
    static final String THREADS = "16";
    static final ByteBuffer ROWS = ByteBuffer.allocate(64 << 20).order(ByteOrder.LITTLE_ENDIAN);

    public static class Note implements Job {
        public void execute(JobExecutionContext context) {
            Instant now = Instant.now();
            int job = Integer.parseInt(context.getJobDetail().getKey().getName());
            synchronized (ROWS) {
                ROWS.putInt(job).putLong(0).putDouble(now.getEpochSecond() + now.getNano() / 1e9);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        TimeZone.setDefault(TimeZone.getTimeZone("UTC"));
        Properties settings = new Properties();
        settings.put("org.quartz.jobStore.class", "org.quartz.simpl.RAMJobStore");
        settings.put("org.quartz.threadPool.threadCount", THREADS);
        settings.put("org.quartz.scheduler.batchTriggerAcquisitionMaxCount", THREADS);
        settings.put("org.quartz.scheduler.skipUpdateCheck", "true");
        Scheduler scheduler = new StdSchedulerFactory(settings).getScheduler();
        warmUp(scheduler);
        load(scheduler);
        System.gc();
        scheduler.start();
        try (FileOutputStream file = new FileOutputStream("record-quartz")) {
            while (true) {
                Thread.sleep(100);
                byte[] rows;
                synchronized (ROWS) {
                    rows = new byte[ROWS.position()];
                    ROWS.flip().get(rows).clear();
                }
                file.write(rows);
            }
        }
    }

    /** Gives the compiler its chance before anything is measured. */
    static void warmUp(Scheduler scheduler) throws Exception {
        for (int number = 0; number < 20_000; number++) {
            add(scheduler, number, System.currentTimeMillis(), 100, "");
        }
        scheduler.start();
        Thread.sleep(1500);
        scheduler.standby();
        Thread.sleep(200);
        scheduler.clear();
        synchronized (ROWS) {
            ROWS.clear();
        }
    }

    static void load(Scheduler scheduler) throws Exception {
        List<String> plan = Files.readAllLines(Path.of("plan.txt"));
        long began = System.nanoTime();
        for (int number = 0; number < plan.size(); number++) {
            String[] parts = plan.get(number).split(" ", 3);
            add(scheduler, number, Long.parseLong(parts[0]), Long.parseLong(parts[1]), parts[2]);
        }
        System.out.println("loaded " + (System.nanoTime() - began) / 1e9);
    }

    static void add(Scheduler scheduler, int number, long first, long every, String cron) throws Exception {
        String name = Integer.toString(number);
        ScheduleBuilder<? extends Trigger> schedule = cron.isEmpty()
            ? SimpleScheduleBuilder.simpleSchedule()
                .withIntervalInMilliseconds(every)
                .repeatForever()
                .withMisfireHandlingInstructionIgnoreMisfires()
            : CronScheduleBuilder.cronSchedule(cron).withMisfireHandlingInstructionIgnoreMisfires();
        scheduler.scheduleJob(
            JobBuilder.newJob(Note.class).withIdentity(name).build(),
            TriggerBuilder.newTrigger().withIdentity(name).startAt(new Date(first)).withSchedule(schedule).build());
    }
}
